use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tierlog_storage::StorageType;

use super::*;

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(toml: &str, set: &[&str]) -> Result<Settings> {
    let mut layers = Layers::default();
    layers.add_toml(toml, "the file's")?;
    set.iter().try_for_each(|assignment| layers.add_assignment(assignment, "--set"))?;
    Settings::read(&mut layers)
}

/// A bucket's options are left out of `Debug`, for fear of secrets.
fn shown(settings: &Settings) -> String {
    let bucket = &settings.storage.tiered.bucket;
    let optional =
        (&bucket.endpoint, &bucket.access_key, &bucket.ca_file, &bucket.kms_key, &bucket.storage_class);
    format!("{settings:#?} {:?} {optional:?}", (&bucket.url, bucket.instance_credentials, bucket.create))
}

fn defaults() -> String {
    shown(&read("", &[]).unwrap())
}

/// The first two cells of each row, in the tables that start with this heading.
fn defaults_in<'a>(manual: &'a str, heading: &str) -> BTreeMap<&'a str, &'a str> {
    let tables = manual.split("\n\n").filter(|paragraph| paragraph.starts_with(heading));
    tables
        .flat_map(|table| table.lines().skip(2))
        .map(|row| row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect::<Vec<_>>())
        .map(|cells| (cells[1], cells[2]))
        .collect()
}

#[test]
fn the_manual_has_every_key_with_its_default() {
    let manual = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();
    let documented = defaults_in(&manual, "| Key |");
    let mut layers = Layers::default();
    Settings::read(&mut layers).unwrap();
    assert_eq!(documented.keys().copied().collect::<Vec<_>>(), layers.keys().collect::<Vec<_>>());
    for (key, default) in documented {
        assert_eq!(shown(&read("", &[&format!("{key}={default}")]).unwrap()), defaults(), "{key}");
    }
}

#[test]
fn the_manual_has_every_topic_setting_with_its_default() {
    let manual = fs::read_to_string(in_repository("docs/configuration.md")).unwrap();
    let in_code = tierlog_core::settings::EFFECTIVE.iter().map(|&(key, default)| match key {
        "durability" => (key, "storage.durability"),
        "retention.ms" => (key, "topics.retention"),
        _ => (key, default),
    });
    assert_eq!(defaults_in(&manual, "| Topic setting |"), in_code.collect::<BTreeMap<_, _>>());
}

#[test]
fn the_example_files_load() {
    for entry in fs::read_dir(in_repository("conf")).unwrap() {
        let path = entry.unwrap().path();
        let settings = read(&fs::read_to_string(&path).unwrap(), &[]).unwrap();
        // Only a broker has a budget by default.
        let mut in_library = Config::from_file(&path).unwrap();
        in_library.tiered.commit_budget = settings.storage.tiered.commit_budget;
        assert_eq!(format!("{in_library:?}"), format!("{:?}", settings.storage));
        if path.ends_with("tierlog.toml") {
            assert_eq!(shown(&settings), defaults());
        }
    }
    let back_ends = fs::read_to_string(in_repository("conf/storage.toml")).unwrap();
    let blocks = back_ends.split("\n##").skip(1).map(|block| format!("#{}", block.replace("\n# ", "\n")));
    let shown: Vec<_> = blocks.map(|block| read(&block, &[]).unwrap().storage.storage_type).collect();
    let names: Vec<_> = shown.into_iter().map(StorageType::name).collect();
    assert_eq!(names, ["tiered", "s3", "minio", "memory", "journal", "mysql", "rocksdb"]);
}

#[test]
fn lists_read_the_same_in_every_spelling() {
    for (toml, set) in [
        ("kafka.listen = ['a:1', '[::1]:2']", &[][..]),
        ("kafka.listen = 'z:9'", &["kafka.listen=a:1, [::1]:2"]),
        ("", &["Kafka.Listen = [\"a:1\", \"[::1]:2\"]"]),
        ("", &["kafka.listen='a:1,[::1]:2'"]),
    ] {
        assert_eq!(read(toml, set).unwrap().kafka_listen, ["a:1", "[::1]:2"], "{toml} {set:?}");
    }
}

#[test]
fn refusals_name_the_key_and_show_no_secret() {
    for (set, expected) in [
        (
            "kafka.advertise=a:1,b:2",
            "kafka.advertise (--set): it needs one address for each of kafka.listen's 1, not 2",
        ),
        (
            "http.listen=9640",
            "http.listen (--set): \"9640\" is not a host and a port, such as 127.0.0.1:9092 or [::]:9092",
        ),
        ("topics.partitions=0", "topics.partitions (--set): \"0\" is not a number from 1 to 20000"),
        ("cost.put_per_1000=NaN", "cost.put_per_1000 (--set): \"NaN\" is not a number from 0 to 1000000"),
        ("tls.key=-----BEGIN PRIVATE KEY-----", "tls.key (--set): give the key's path, not the key"),
        (
            "bucket.secret_access_key:hunter2=",
            "--set takes KEY=VALUE, and there is no '=' after \"bucket.secret_access_key\"",
        ),
    ] {
        assert_eq!(read("", &[set]).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_broker_has_a_budget_unless_its_user_has_chosen_the_pace_or_requests_are_free() {
    const CLOUD: &str = "bucket.url=s3://logs";
    for (set, expected) in [
        (&[CLOUD][..], Some(10)),
        (&[CLOUD, "bucket.commit_budget="], Some(10)),
        (&[CLOUD, "bucket.commit_budget=off"], None),
        (&[CLOUD, "bucket.commit_interval=25ms"], None),
        (&[CLOUD, "bucket.commit_interval=5ms", "bucket.commit_budget=4"], Some(4)),
        (&["bucket.url=file:///bucket"], None),
        (&[], None),
    ] {
        let budget = read("", set).unwrap().storage.tiered.commit_budget;
        assert_eq!(budget.map(NonZeroU32::get), expected, "{set:?}");
    }
    assert_eq!(Config::from_toml("bucket.url = 's3://logs'").unwrap().tiered.commit_budget, None);
    assert!(read("", &["bucket.commit_budget=0"]).unwrap_err().to_string().contains("from 1 to 1000"));
}
