//! The `memory` back end's limit.

use tierlog_storage::{ErrorKind, Record};

use crate::support::*;

#[tokio::test]
async fn a_write_that_finds_no_room_leaves_nothing() {
    let store = open_with_shard("storage_type = 'memory'\nmemory_size = '1MB'").await;
    store.write("n", "s", Record::new("x".repeat(500_000))).await.unwrap();
    // A batch each. The first would fit, and so would the last.
    let records = |sizes: [usize; 3]| sizes.map(|size| Record::new("x".repeat(size)));
    let full = store.batch_write("n", "s", &records([300_000, 300_000, 10])).await.unwrap_err();
    assert_eq!(full.kind(), ErrorKind::Full);
    let hopeless = store.batch_write("n", "s", &records([300_000, 800_000, 10])).await.unwrap_err();
    assert!(hopeless.kind() == ErrorKind::TooLarge && hopeless.to_string().contains("memory_size"));
    assert_eq!(values(&store).await.len(), 1);
}
