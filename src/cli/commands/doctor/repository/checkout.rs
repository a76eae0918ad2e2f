//! Finds the root that a description's path starts from, if it is in this repository at all.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::boundary::Boundary;
use super::layout::{folder_of, identity, tidy};
use super::manifests::descriptions::PathBase;

/// `flux bootstrap` gives this name to the repository that it is run on.
const FLUX_OWN_SOURCE: &str = "flux-system";

/// One of the paths that the user gave.
struct Start {
    identity: PathBuf,
    /// What may be the repository's root, the likeliest first.
    roots: Vec<PathBuf>,
    /// The names of the repositories that git has as remotes.
    remotes: Vec<String>,
}

pub struct Checkout<'a> {
    pub boundary: &'a Boundary,
    /// By the folder's identity.
    starts: HashMap<PathBuf, Start>,
    /// By name, the address of each of Flux's `GitRepository`s, and what is not followed in it.
    pub sources: HashMap<String, Vec<(String, Option<String>)>>,
}

/// A file or a folder, and the root that it lies in.
pub struct Located {
    pub root: PathBuf,
    pub path: PathBuf,
}

pub enum NotFound {
    /// It is another repository's.
    Remote,
    /// It is not here, and nothing says that it is another repository's.
    Missing,
}

/// A repository's name without its owner, which a fork changes.
fn repository_name(address: &str) -> String {
    let address = address.trim().trim_end_matches('/').trim_end_matches(".git");
    address.rsplit(['/', ':']).next().unwrap_or_default().to_ascii_lowercase()
}

impl Start {
    fn new(folder: &Path) -> Self {
        let identity = identity(folder);
        let upwards = std::iter::successors(Some(folder.to_owned()), |one| Some(one.join("..")));
        let mut upwards = upwards.take(identity.ancestors().count());
        let git = upwards.find(|one| one.join(".git").exists()).map(|one| tidy(&one));
        // git is never started, since a repository's own settings can make it run a command.
        let settings = git.as_ref().and_then(|root| {
            let file = root.join(".git/config");
            file.is_file().then(|| fs::read_to_string(file).ok())?
        });
        let lines = settings.iter().flat_map(|text| text.lines());
        let addresses = lines.filter_map(|line| line.trim().strip_prefix("url = "));
        let is_below_here = git.is_none() && identity.starts_with(self::identity(Path::new(".")));
        let roots = git.into_iter().chain([tidy(folder)]).chain(is_below_here.then(PathBuf::new));
        Self { identity, roots: roots.collect(), remotes: addresses.map(repository_name).collect() }
    }
}

impl<'a> Checkout<'a> {
    pub fn new(paths: &[PathBuf], boundary: &'a Boundary) -> Self {
        let mut starts = HashMap::new();
        for path in paths.iter().filter(|path| boundary.admits(path) && path.exists()) {
            let folder = if path.is_dir() { path } else { folder_of(path) };
            starts.entry(identity(folder)).or_insert_with(|| Start::new(folder));
        }
        Self { boundary, starts, sources: HashMap::new() }
    }

    pub fn gap(&self, home: &PathBase) -> Option<String> {
        let PathBase::GitRepository(name) = home else { return None };
        self.sources.get(name)?.iter().find_map(|(_, gap)| gap.clone())
    }

    /// Where `path` leads, for a description in `file`. It never leads out of the repository.
    pub fn locate(&self, file: &Path, home: &PathBase, path: &str) -> Result<Located, NotFound> {
        let own = identity(folder_of(file));
        let around = own.ancestors().filter_map(|folder| self.starts.get(folder)).last();
        // A description may be in a folder that another has led to.
        let start = around
            .or_else(|| self.starts.values().min_by_key(|one| &one.identity))
            .filter(|_| file.exists() && *home != PathBase::Remote)
            .ok_or(NotFound::Remote)?;
        // The user may have given a folder of several repositories.
        let below = folder_of(file).ancestors().take_while(|folder| {
            let folder = identity(folder);
            folder.starts_with(&start.identity) && folder != start.identity
        });
        let below: Vec<_> = below.map(Path::to_owned).collect();
        let cloned = below.iter().filter(|folder| folder.join(".git").exists());
        let mut roots = cloned.chain(&start.roots).chain(below.iter().rev());

        let relative = if *home == PathBase::Beside { path } else { path.trim_start_matches('/') };
        let found = roots.find_map(|root| {
            let base = if *home == PathBase::Beside { folder_of(file) } else { root };
            let (root, path) = (identity(&root.join(".")), tidy(&base.join(relative)));
            let path = if path.as_os_str().is_empty() { ".".into() } else { path };
            let is_within =
                self.boundary.admits(&path) && path.canonicalize().ok()?.starts_with(&root);
            is_within.then_some(Located { root, path })
        });
        // Any repository has a root, and many a `deploy`. A longer path is no accident.
        let depth = tidy(Path::new(relative)).components().count();
        match (found, self.is_own(start, home)) {
            (Some(found), Some(true)) => Ok(found),
            (Some(found), None) if depth > 0 || found.path.join("Chart.yaml").exists() => Ok(found),
            (Some(found), _) if depth > 1 => Ok(found),
            (Some(_), _) | (None, Some(false)) => Err(NotFound::Remote),
            // To helmfile, any other `a/b` is a chart in a chart repository.
            (None, _) if *home == PathBase::Beside && !path.starts_with('.') => {
                Err(NotFound::Remote)
            }
            (None, _) => Err(NotFound::Missing),
        }
    }

    /// Whether a path starts in this repository, if that can be told.
    fn is_own(&self, start: &Start, home: &PathBase) -> Option<bool> {
        let addresses = match home {
            PathBase::Git(address) => vec![address],
            PathBase::GitRepository(name) => match self.sources.get(name) {
                Some(all) if name != FLUX_OWN_SOURCE => all.iter().map(|one| &one.0).collect(),
                _ => return Some(true),
            },
            PathBase::Beside => return Some(true),
            PathBase::Artifact | PathBase::Remote => return Some(false),
        };
        let is_remote = |address: &String| start.remotes.contains(&repository_name(address));
        (!start.remotes.is_empty()).then(|| addresses.into_iter().any(is_remote))
    }
}
