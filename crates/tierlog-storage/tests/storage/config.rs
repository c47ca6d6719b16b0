use std::time::Duration;

use tierlog_storage::config::Layers;
use tierlog_storage::{Config, Durability, ErrorKind, Result, open};

fn refusal(toml: &str) -> String {
    let error = Config::from_toml(toml).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    error.to_string()
}

fn with_variables(variables: &[(&str, &str)]) -> Result<Config> {
    let mut layers = Layers::default();
    layers.add_toml("[storage]\ndata_dir = 'file'\nlocal_size = 1\nlocal_age = '1H'", "base")?;
    layers.add_variables(variables.iter().map(|(name, value)| (name.into(), value.into())))?;
    layers.set("storage.local_size", "3kib", "--set");
    Config::read(&mut layers).and_then(|config| layers.finish().map(|()| config))
}

#[test]
fn each_layer_overrides_those_before() {
    let variables = [
        ("TIERLOG_STORAGE__DATA_DIR", "variable"),
        ("TIERLOG_STORAGE__LOCAL_SIZE", "2"),
        ("TIERLOG_SERVER", "not a setting"),
    ];
    let options = with_variables(&variables).unwrap().tiered;
    assert_eq!((options.data_dir.to_str(), options.local_size), (Some("variable"), 3072));
    assert_eq!((options.local_age, options.segment_size), (Duration::from_secs(3600), 1 << 30));
}

#[test]
fn typos_are_named_with_their_place_and_the_nearest_key() {
    let place = "(the configuration's line 2)";
    for (toml, expected) in [
        (
            "[storage]\nsegmnet_size = 1",
            format!(
                "there is no setting \"storage.segmnet_size\" {place}; did you mean storage.segment_size?"
            ),
        ),
        (
            "[storage]\nurl = 'x'",
            format!("there is no setting \"storage.url\" {place}; did you mean bucket.url?"),
        ),
        (
            "\ndata_dir = 'x'",
            format!("there is no setting \"data_dir\" {place}; did you mean storage.data_dir?"),
        ),
        (
            "[storage]\nsegment_size = '1kb'",
            format!("storage.segment_size {place}: \"1kb\" is not a size from 1.0 MiB to 2.0 GiB"),
        ),
        (
            "[bucket]\ncompression = 'zsdt'",
            format!("bucket.compression {place}: \"zsdt\" is not one of zstd, none; did you mean zstd?"),
        ),
        (
            "[bucket]\nship_interval = 0",
            format!("bucket.ship_interval {place}: \"0\" is too short: the least is 1ms, nor is it off"),
        ),
    ] {
        assert_eq!(refusal(toml), expected);
    }
    for (name, expected) in [
        (
            "TIERLOG_BUCKET__URI",
            "there is no setting \"bucket.uri\" (the variable TIERLOG_BUCKET__URI); did you mean bucket.url?",
        ),
        (
            "TIERLOG_BUCKET_URL",
            "the variable TIERLOG_BUCKET_URL sets nothing; did you mean TIERLOG_BUCKET__URL?",
        ),
    ] {
        assert_eq!(with_variables(&[(name, "x")]).unwrap_err().to_string(), expected);
    }
}

#[test]
fn secrets_are_never_shown() {
    for toml in [
        "bucket.secret_access_key = hunter2",
        "bucket.secret_access_key = 'hunter2",
        "bucket.secret_access_key = 'hunter2'",
        "bucket.secret_key = 'hunter2'",
        "bucket.url = 's3://me:hunter2@logs'",
        "bucket.url = 'az://logs?sig=hunter2'",
        "bucket.endpoint = 'http://me:hunter2@127.0.0.1'",
        "bucket.endpoint = 'me:hunter2@127.0.0.1'",
    ] {
        assert!(!refusal(toml).contains("hunter2"), "{}", refusal(toml));
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "# données\n[storage]\ndata_dir = \"données\"\nsegment_size = \"8MiB\"\n";
    let windows = format!("\u{feff}\r\n{}", clean.trim_end().replace('\n', " \r\n\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: Vec<u8>| std::fs::write(&file, bytes).map(|()| Config::from_file(&file)).unwrap();
    for bytes in [
        windows.clone().into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ] {
        let options = read(bytes).unwrap().tiered;
        assert_eq!((options.data_dir.to_str(), options.segment_size), (Some("données"), 8 << 20));
    }
    let unmarked = read(utf16(clean, u16::to_le_bytes)).unwrap_err().to_string();
    assert!(unmarked.ends_with("UTF-16 with no byte-order mark; save the file as UTF-8"), "{unmarked}");
    let latin = read(b"[storage]\ndata_dir = 'donn\xe9es'".into()).unwrap_err().to_string();
    assert!(latin.ends_with("line 2 has bytes that are not text; save the file as UTF-8"), "{latin}");
}

#[test]
fn a_program_can_read_a_brokers_file() {
    let config =
        Config::from_toml("kafka.listen = 'a:1'\n[topics]\npartitions = 3\nretention = '1d'").unwrap();
    assert_eq!(config.tiered.retention, Some(Duration::from_secs(86_400)));
    assert!(refusal("[storeage]\ndata_dir = 'x'").ends_with("did you mean storage.data_dir?"));
}

#[test]
fn s3_and_minio_wait_for_the_bucket_unless_told_otherwise() {
    let durability = |toml| Config::from_toml(toml).unwrap().tiered.durability;
    assert_eq!(durability("storage.storage_type = 'MinIO'"), Durability::Bucket);
    assert_eq!(durability("storage = { storage_type = 's3', durability = 'sync' }"), Durability::Sync);
}

#[tokio::test]
async fn what_a_back_end_cannot_do_is_refused_by_name() {
    for (toml, key) in [
        ("storage.storage_type = 's3'", "bucket.url"),
        ("storage = { storage_type = 'memory', durability = 'sync' }", "storage.durability"),
        ("storage = { storage_type = 'mysql', durability = 'bucket' }", "mysql back end cannot give bucket"),
        (
            "storage = { storage_type = 'rocksdb', durability = 'replica' }",
            "rocksdb back end cannot give replica",
        ),
        ("storage = { storage_type = 'journal', durability = 'sync' }", "storage.durability"),
        ("storage.storage_type = 'journal'\ntopics.retention = '1d'", "topics.retention"),
        ("storage.storage_type = 'journal'", "storage.journal_addr"),
    ] {
        let error = open(Config::from_toml(toml).unwrap()).await.map(drop).unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(key), "{error}");
    }
}

#[cfg(not(feature = "rocksdb"))]
#[tokio::test]
async fn a_back_end_that_is_not_built_names_its_feature() {
    let lines = "storage_type = 'rocksdb'\nrocksdb_data_path = 'unused'";
    let message = crate::support::refusal(lines, ErrorKind::Unsupported).await;
    assert!(message.ends_with("the cargo feature \"rocksdb\""), "{message}");
}
