//! Every link of the manual leads somewhere, and every page is linked to.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::support::ROOT;

fn pages(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|end| end == "md"));
    Ok(files)
}

/// As GitHub makes them of the headings.
fn anchors(page: &str) -> impl Iterator<Item = String> {
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings.map(|line| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    })
}

#[test]
fn every_link_resolves() -> Result<()> {
    let (root, mut links) = (Path::new(ROOT), 0);
    for page in [pages(root)?, pages(&root.join("docs"))?].concat() {
        let text = fs::read_to_string(&page)?;
        let targets = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.starts_with("https://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_there = file.exists()
                && (anchor.is_empty()
                    || anchors(&fs::read_to_string(&file)?).any(|it| it == anchor));
            assert!(is_there, "{} links to {target}", page.display());
            links += 1;
        }
    }
    assert!(links > 50);
    Ok(())
}

#[test]
fn the_readme_links_to_every_page() -> Result<()> {
    let readme = fs::read_to_string(format!("{ROOT}/README.md"))?;
    for page in pages(&Path::new(ROOT).join("docs"))? {
        let link = format!("](docs/{}", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "the README lacks {link}");
    }
    Ok(())
}
