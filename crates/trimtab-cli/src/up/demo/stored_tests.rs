//! The files by which releases have marked a folder as having had a demo.

use super::{GPUS, QUEUES, TENANTS, TREE};

/// Under another name, a demo would be loaded again over what the user has made of it.
#[test]
fn the_markers_keep_their_names() {
    assert_eq!(
        [TREE.marker, QUEUES.marker, TENANTS.marker, GPUS.marker],
        ["trimtab-demo", "trimtab-demo-scheduler", "trimtab-demo-tenants", "trimtab-demo-gpus"]
    );
}
