//! The programs of the guides: their own tests run here, and the guides show their files as they are.

#[path = "../../examples/database/main.rs"]
#[expect(dead_code, reason = "its `main` is for the example")]
pub mod database;
#[path = "../../examples/website/main.rs"]
#[expect(dead_code, reason = "its `main` is for the example")]
mod website;

fn files(folder: &str) -> Vec<String> {
    let folder = std::fs::read_dir(format!("{}/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    folder.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

#[test]
fn each_guide_shows_the_files_of_its_example_exactly() {
    for (guide, folder) in [
        (include_str!("../../../../docs/guide.md"), "examples/database"),
        (include_str!("../../../../docs/reconcilers.md"), "examples/website"),
        (include_str!("../../../../docs/moving-from-kube-runtime.md"), "tests/runtime/moving/steps"),
    ] {
        let blocks =
            guide.split("```").filter_map(|it| it.strip_prefix("rust\n").or(it.strip_prefix("yaml\n")));
        let (mut blocks, mut files) = (blocks.collect::<Vec<_>>(), files(folder));
        files.sort();
        blocks.sort_unstable();
        assert_eq!(blocks, files);
    }
}

#[test]
fn the_database_operator_has_at_most_220_lines_with_its_tests() {
    assert!(files("examples/database").concat().lines().count() <= 220);
}
