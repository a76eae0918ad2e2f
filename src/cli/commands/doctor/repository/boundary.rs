//! Where the repository ends. Nothing beyond is read on the word of one of its files or links.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::{Component, Path, PathBuf};

/// More than any system follows, so a path with more links cannot be opened.
const MAX_LINKS: usize = 255;
/// Git's own folder is the machine's. On a CI runner it often holds a token.
pub const GIT_FOLDER: &str = ".git";

/// A link or a path that leads out of the repository.
#[derive(Debug, thiserror::Error)]
pub enum Outside {
    #[error("the link {} leads out of the repository, and is not followed", .0.display())]
    Link(PathBuf),
    #[error("it names {0}, which is outside the repository and is not read")]
    Path(String),
}

/// The git checkouts that hold the user's paths. A path in no checkout stands for itself.
#[derive(Clone, Default)]
pub struct Boundary {
    roots: HashSet<PathBuf>,
    /// The folders and links on the way to a root, which a path may pass but not end in.
    approaches: HashSet<PathBuf>,
    refused_links: RefCell<BTreeSet<PathBuf>>,
}

/// A place that the system passes when it opens a path.
struct Step {
    place: PathBuf,
    is_link: bool,
}

/// The last step is where the path ends, whether or not anything is there.
fn steps(path: &Path) -> Vec<Step> {
    let parts = |path: &Path| -> Vec<PathBuf> {
        path.components().rev().map(|part| part.as_os_str().into()).collect()
    };
    let mut ahead = parts(&std::env::current_dir().unwrap_or_default().join(path));
    let (mut place, mut steps, mut links) = (PathBuf::new(), Vec::new(), 0);
    while let Some(part) = ahead.pop() {
        match part.components().next() {
            Some(Component::ParentDir) => drop(place.pop()),
            Some(Component::CurDir) => {}
            _ => place.push(part),
        }
        let target = place.read_link().ok().filter(|_| links < MAX_LINKS);
        steps.push(Step { place: place.clone(), is_link: target.is_some() });
        if let Some(target) = target {
            links += 1;
            place.pop();
            ahead.extend(parts(&target));
        }
    }
    steps
}

pub fn checkout_around(place: &Path) -> Option<&Path> {
    place.ancestors().find(|folder| folder.join(GIT_FOLDER).exists())
}

impl Boundary {
    pub fn around(paths: &[PathBuf]) -> Self {
        let mut boundary = Self::default();
        for steps in paths.iter().map(|path| steps(path)) {
            let Some(Step { place: end, .. }) = steps.last() else { continue };
            // A link in a checkout is the repository's word, even on a path that the user typed.
            let mut links = steps.iter().enumerate().filter(|(_, step)| step.is_link);
            let linked = links
                .find_map(|(count, link)| Some((count, checkout_around(link.place.parent()?)?)));
            let folder = end.parent().filter(|_| end.is_file()).unwrap_or(end);
            let (count, root) =
                linked.unwrap_or((steps.len(), checkout_around(folder).unwrap_or(folder)));
            boundary.roots.insert(root.to_owned());
            boundary.approaches.extend(steps[..count].iter().map(|step| step.place.clone()));
        }
        boundary
    }

    /// This boundary, widened to a folder of this program's own making.
    pub fn with(&self, folder: &Path) -> Self {
        let (mut wider, steps) = (self.clone(), steps(folder));
        wider.roots.extend(steps.last().map(|end| end.place.clone()));
        wider.approaches.extend(steps.into_iter().map(|step| step.place));
        wider
    }

    fn surrounds(&self, place: &Path) -> bool {
        let is_git =
            |one: &Path| one.file_name().is_some_and(|it| it.eq_ignore_ascii_case(GIT_FOLDER));
        place.ancestors().take_while(|one| !is_git(one)).any(|one| self.roots.contains(one))
    }

    /// A path that leaves and comes back has left: through `/proc/self`, it would lead a tool
    /// elsewhere than it leads this process.
    pub fn check(&self, path: &Path) -> Result<(), Outside> {
        let (steps, mut link) = (steps(path), None);
        for (count, Step { place, is_link }) in (1..).zip(&steps) {
            if self.surrounds(place) {
                link = is_link.then_some(place).or(link);
            } else if count == steps.len() || !self.approaches.contains(place) {
                let here = std::env::current_dir().unwrap_or_default();
                return Err(match link {
                    Some(link) => Outside::Link(link.strip_prefix(here).unwrap_or(link).into()),
                    None => Outside::Path(path.display().to_string()),
                });
            }
        }
        Ok(())
    }

    /// Whether the path may be read. A link that leads out is remembered, to be reported.
    pub fn admits(&self, path: &Path) -> bool {
        let outcome = self.check(path);
        if let Err(Outside::Link(link)) = &outcome {
            self.refused_links.borrow_mut().insert(link.clone());
        }
        outcome.is_ok()
    }

    pub fn admits_file(&self, path: &Path) -> bool {
        // Most strings in a kustomization name nothing, and this is the quicker test.
        path.symlink_metadata().is_ok() && self.admits(path) && path.is_file()
    }

    pub fn refused_links(&self) -> BTreeSet<PathBuf> {
        self.refused_links.borrow().clone()
    }
}
