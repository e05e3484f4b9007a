//! The guide's program: its own test runs here, and the guide shows its files as they are.

#[path = "../../examples/website/main.rs"]
#[expect(dead_code, reason = "its `main` is for the example")]
mod website;

#[test]
fn the_guide_shows_the_files_of_the_example_exactly() {
    let guide = include_str!("../../../../docs/guide.md");
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/website")).unwrap();
    let mut files: Vec<_> =
        folder.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let blocks = guide.split("```").filter_map(|it| it.strip_prefix("rust\n").or(it.strip_prefix("yaml\n")));
    let mut blocks: Vec<_> = blocks.collect();
    files.sort();
    blocks.sort_unstable();
    assert_eq!(blocks, files);
}
