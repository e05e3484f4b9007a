//! A configuration file that is edited, swapped and broken while it is in use.

use std::path::Path;

use futures::FutureExt;
use trimtab::{ConfigError, ConfigFile};
use trimtab_testkit::eventually;

use crate::{certificates::mount, replica::soon};

async fn open(path: &Path) -> Result<ConfigFile<u32>, ConfigError> {
    ConfigFile::open(path, |text| {
        assert_ne!(text, "panic", "on purpose");
        text.trim_end().parse::<u32>()
    })
    .await
}

#[tokio::test]
async fn an_edit_and_a_swap_by_symbolic_link_are_both_taken() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("limit");
    mount(folder.path(), &[("limit", "1")]);
    let mut file = open(&path).await.unwrap();
    let other = file.clone();
    assert_eq!(*file.current(), 1);
    mount(folder.path(), &[("limit", "2")]);
    assert_eq!(*soon("the swap", file.changed()).await, 2);
    std::fs::write(&path, "\u{feff}3\r\n").unwrap();
    assert_eq!((*soon("the edit", file.changed()).await, *other.current()), (3, 3));
}

#[tokio::test]
async fn a_bad_edit_keeps_the_last_good_value_and_says_why_until_it_is_mended() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("limit");
    std::fs::write(&path, "1").unwrap();
    let mut file = open(&path).await.unwrap();
    for (edit, cause) in
        [(Some("many"), "invalid digit"), (Some("panic"), "panicked"), (None, "No such file")]
    {
        edit.map_or_else(|| std::fs::remove_file(&path), |text| std::fs::write(&path, text)).unwrap();
        eventually(cause, || async { file.error().filter(|error| error.to_string().contains(cause)) }).await;
        assert_eq!((*file.current(), file.changed().now_or_never()), (1, None));
    }
    std::fs::write(&path, "2").unwrap();
    assert_eq!(*soon("the repair", file.changed()).await, 2);
    assert!(file.error().is_none());
}

#[tokio::test]
async fn a_file_that_is_bad_at_the_start_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("limit");
    let files =
        [(b"1\n\xe9".to_vec(), "line 2 is not UTF-8"), (vec![b'1'; (1 << 20) + 1], "larger than 1 MiB")];
    for (bytes, cause) in files {
        std::fs::write(&path, bytes).unwrap();
        let error = open(&path).await.err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
    }
}
