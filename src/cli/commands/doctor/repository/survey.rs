//! Renders what a repository deploys, following each deploy description to what it deploys.
//!
//! A description counts as its own deployer leaves it, with patches and substitutions. So the
//! survey starts from what nothing describes, and takes by itself only what is never reached.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};

use super::boundary::Boundary;
use super::checkout::{Checkout, NotFound};
use super::layout::{Layout, Recipe, Renderable, identity};
use super::manifests::descriptions::{self, ConfigMaps, Description, Tool, git_repository};
use super::plain::{self, Content};
use super::render::{self, Rendered};
use super::resolve::{Input, Resolved, Resolver};
use super::sandbox::Sandbox;
use super::unchecked::{self, RenderingOff};
use super::{Options, locate, signs, values};
use crate::api;
use crate::cli::cluster::listing::Progress;
use crate::cli::commands::doctor::report::Report;
use crate::cli::files::{TextFile, may_be_manifest};
use crate::model::document::{Document, Origin, Parameters};

// A chart can describe itself under ever new names.
const MAX_DEPTH: usize = 8;
const MAX_UNITS: usize = 20_000;

/// A kustomization or a chart by itself, or all that one description deploys.
pub struct Unit {
    /// If nothing describes the unit, this has only the folder's name and file.
    pub description: Description,
    pub is_described: bool,
    /// It is a chart with a file of values that no description uses.
    pub is_trial: bool,
    /// The unit that holds its description.
    pub parent: Option<usize>,
    pub has_remote_part: bool,
    pub parts: Vec<Part>,
}

pub struct Part {
    pub resolved: Resolved,
    /// One for a render, or one for each plain file.
    pub outcome: Result<Vec<Rendered>>,
}

pub struct Plain {
    pub identity: PathBuf,
    pub content: Content,
}

pub struct Survey<'a> {
    options: &'a Options,
    namespace: Option<&'a str>,
    report: &'a mut Report,
    resolver: Resolver<'a>,
    sandbox: OnceCell<Result<Sandbox>>,
    /// By a hash of its title and all that it renders, the place of each described unit.
    known: HashMap<u64, usize>,
    hasher: RandomState,
    /// The files that have been counted, and reported if they are broken.
    counted: HashSet<PathBuf>,
    pub found: Found,
}

#[derive(Default)]
pub struct Found {
    pub units: Vec<Unit>,
    pub plain: Vec<Plain>,
    /// The identities of the files that a described unit takes.
    pub taken: HashSet<PathBuf>,
    /// By its origin, the unit that each object describes, or none if its path leads nowhere.
    pub followed: HashMap<Origin, Option<usize>>,
    /// Files of described units that could not be read.
    pub unread: Vec<TextFile>,
}

impl Unit {
    fn by_itself(renderable: Renderable) -> Self {
        let (title, origin) =
            (renderable.folder().display().to_string(), Origin::of_file(&renderable.file));
        Self {
            description: Description { title, origin, ..Description::default() },
            is_described: false,
            is_trial: false,
            parent: None,
            has_remote_part: false,
            parts: vec![Part { resolved: renderable.into(), outcome: Ok(Vec::new()) }],
        }
    }

    fn trial((description, chart): (Description, Renderable)) -> Self {
        Self { description, is_trial: true, ..Self::by_itself(chart) }
    }
}

impl Plain {
    fn documents(&self) -> &[Document] {
        if let Content::Objects(_, documents) = &self.content { documents } else { &[] }
    }
}

/// A description, with the origin of its object, if it is one.
type FoundDescription = (Option<Origin>, Description);

fn leads<'a>(
    documents: impl Iterator<Item = &'a Document>,
    maps: &ConfigMaps,
) -> Vec<FoundDescription> {
    documents
        .filter_map(|one| Some((Some(one.origin.clone()), descriptions::read(one, maps)?)))
        .collect()
}

fn texts(files: &[PathBuf]) -> impl Iterator<Item = TextFile> {
    files.iter().filter(|file| may_be_manifest(file)).filter_map(|file| TextFile::read(file).ok())
}

/// Whether a chart makes descriptions, as an app-of-apps chart does.
pub fn describes(chart: &Renderable) -> bool {
    texts(&chart.sources).any(|file| signs::may_describe(&file.text))
}

impl<'a> Survey<'a> {
    pub async fn take(
        options: &'a Options,
        namespace: Option<&'a str>,
        boundary: &'a Boundary,
        layout: Layout,
        progress: Progress<'_>,
        report: &'a mut Report,
    ) -> Found {
        let trials = values::beside_charts(&layout);
        let Layout { renderables, plain, members, layers, .. } = layout;
        let mut survey = Self {
            options,
            namespace,
            report,
            resolver: Resolver { checkout: Checkout::new(&options.filename, boundary), layers },
            sandbox: OnceCell::new(),
            known: HashMap::new(),
            hasher: RandomState::new(),
            counted: HashSet::new(),
            found: Found::default(),
        };
        let mut files = Vec::new();
        for file in plain {
            let content = plain::read(&file.path, file.is_named, survey.report);
            survey.counted.insert(identity(&file.path));
            files.push(Plain { identity: identity(&file.path), content });
            if files.len() % (10 * api::PAGE_SIZE as usize) == 0 {
                progress("files", files.len());
            }
        }
        for file in &mut files {
            if let Content::Helmfile(releases) = &mut file.content {
                survey.follow(releases.drain(..).map(|one| (None, one)).collect(), None);
            }
        }
        survey.run(&files, &members, renderables).await;
        let (done, taken) = (survey.found.units.len(), &survey.found.taken);
        let unused = trials
            .into_iter()
            .filter(|(one, _)| !taken.contains(&identity(Path::new(&*one.origin.file))));
        survey.found.units.extend(unused.map(Unit::trial));
        survey.render_and_follow(done).await;
        Found { plain: files, ..survey.found }
    }

    async fn run(&mut self, files: &[Plain], members: &[PathBuf], renderables: Vec<Renderable>) {
        let maps = ConfigMaps::among(files.iter().flat_map(Plain::documents));
        let (claimed, entries) = self.claims(files, members, &maps);
        let is_claimed = |file: &Path, sources: &[PathBuf]| {
            claimed.contains(&identity(file))
                && !sources.iter().any(|source| entries.contains(&identity(source)))
        };
        // A chart may be released by anything before it, even by another chart.
        let round_of = |one: &Renderable| match one.recipe {
            Recipe::Kustomization { .. } => usize::from(is_claimed(&one.file, &one.sources)),
            Recipe::Chart(_) if describes(one) => {
                2 + usize::from(claimed.contains(&identity(&one.file)))
            }
            Recipe::Chart(_) | Recipe::Component => 4,
        };
        let mut rounds: [Vec<_>; 5] = Default::default();
        for one in renderables {
            rounds[round_of(&one)].push(one);
        }

        let mut done = 0;
        for (round, renderables) in rounds.into_iter().enumerate() {
            let is_due = |Plain { identity, .. }: &&Plain| {
                let is_claimed = claimed.contains(identity) && !entries.contains(identity);
                usize::from(is_claimed) == round && !self.found.taken.contains(identity)
            };
            let due = leads(files.iter().filter(is_due).flat_map(Plain::documents), &maps);
            self.follow(due, None);
            let left = renderables.into_iter();
            let left = left.filter(|one| !self.found.taken.contains(&identity(&one.file)));
            self.found.units.extend(left.map(Unit::by_itself));
            self.render_and_follow(done).await;
            done = self.found.units.len();
        }
    }

    /// Takes each unit from this place on, and those that they lead to.
    async fn render_and_follow(&mut self, mut done: usize) {
        while done < self.found.units.len() {
            let batch = done..self.found.units.len();
            done = batch.end;
            self.render(batch.start).await;
            batch.for_each(|place| self.follow_from(place));
        }
    }

    /// The files that the descriptions take as they are written, and those of their own
    /// files that they take, as Flux's first Kustomization does. Also notes Flux's sources.
    fn claims(
        &mut self,
        files: &[Plain],
        members: &[PathBuf],
        maps: &ConfigMaps,
    ) -> (HashSet<PathBuf>, HashSet<PathBuf>) {
        let members = texts(members).filter(|file| signs::may_describe(&file.text));
        let members: Vec<_> = members.filter_map(|file| file.parse().ok()).flatten().collect();
        let all = || files.iter().flat_map(Plain::documents).chain(&members);
        for (name, source) in all().filter_map(|it| Some((&it.name, git_repository(it)?))) {
            self.resolver.checkout.sources.entry(name.to_string()).or_default().push(source);
        }
        let (mut claimed, mut entries) = (HashSet::new(), HashSet::new());
        for description in all().filter_map(|one| descriptions::read(one, maps)) {
            let file = Path::new(&*description.origin.file);
            let own = identity(file);
            for source in &description.sources {
                let takes = self.resolver.resolve(file, source).map(|one| one.takes);
                for taken in takes.unwrap_or_default().iter().map(|file| identity(file)) {
                    entries.extend((taken == own).then(|| own.clone()));
                    claimed.insert(taken);
                }
            }
        }
        (claimed, entries)
    }

    fn follow_from(&mut self, place: usize) {
        let (unit, mut all) = (&self.found.units[place], Vec::new());
        let outputs = || {
            let rendered =
                unit.parts.iter().filter_map(|one| Some((one, one.outcome.as_ref().ok()?)));
            rendered.flat_map(|(part, outputs)| outputs.iter().map(move |output| (part, output)))
        };
        let maps = ConfigMaps::among(outputs().flat_map(|(_, output)| &output.documents));
        for (part, output) in outputs() {
            let mut found = leads(output.documents.iter(), &maps);
            let mut origins: Vec<_> = found.iter_mut().map(|(_, one)| &mut one.origin).collect();
            if let (Input::Renderable(renderable), [_, ..]) = (&part.resolved.input, &origins[..]) {
                let fallback = unit.is_described.then_some(&unit.description.origin);
                locate::to_sources(renderable, &output.file, fallback, &mut origins);
            }
            all.extend(found);
        }
        self.follow(all, Some(place));
    }

    /// Adds a unit for each description that leads somewhere new.
    fn follow(&mut self, leads: Vec<FoundDescription>, parent: Option<usize>) {
        let depth = std::iter::successors(parent, |&place| self.found.units[place].parent).count();
        for (object, mut description) in leads {
            let file = PathBuf::from(&*description.origin.file);
            let (mut parts, mut has_remote_part, mut is_missing) = (Vec::new(), false, false);
            for source in &description.sources {
                match self.resolver.resolve(&file, source) {
                    Ok(resolved) => parts.push(Part { resolved, outcome: Ok(Vec::new()) }),
                    Err(NotFound::Remote) => has_remote_part = true,
                    Err(NotFound::Missing) => {
                        self.report.findings.push(unchecked::no_such_path(&description, source));
                        (has_remote_part, is_missing) = (true, true);
                    }
                }
            }
            if parts.is_empty() {
                let is_helmfile = description.sources.iter().any(|one| one.tool == Tool::Helmfile);
                self.report.tally.releases += usize::from(is_helmfile || is_missing);
                self.found.followed.extend(object.filter(|_| is_missing).zip(Some(None)));
                continue;
            }
            let resolved: Vec<_> = parts.iter().map(|part| &part.resolved).collect();
            let Description { title, variables, applying, gaps, .. } = &mut description;
            let key =
                self.hasher.hash_one((&title, variables, applying, &gaps, format!("{resolved:?}")));
            gaps.splice(..0, resolved.iter().flat_map(|one| one.gaps.iter().cloned()));
            // What is not followed in the unit above may change this description.
            let above = parent.map(|parent| &self.found.units[parent].description);
            if let Some(above) = above.filter(|_| gaps.is_empty()) {
                gaps.extend(above.gaps.first().map(|gap| format!("{gap} (in {})", above.title)));
            }
            let mut seen = HashSet::new();
            gaps.retain(|gap| seen.insert(gap.clone()));
            let next = self.found.units.len();
            if !self.known.contains_key(&key) && (depth >= MAX_DEPTH || next >= MAX_UNITS) {
                self.report.findings.push(unchecked::too_far(&description, MAX_DEPTH, MAX_UNITS));
                return;
            }
            let place = *self.known.entry(key).or_insert(next);
            self.found.followed.extend(object.zip(Some(Some(place))));
            if place == next {
                let unit = Unit {
                    description,
                    is_described: true,
                    is_trial: false,
                    parent,
                    has_remote_part,
                    parts,
                };
                self.found.units.push(unit);
            }
        }
    }

    /// Renders or reads each unit from this place on.
    async fn render(&mut self, first: usize) {
        let (rendering, namespace, sandbox) =
            (self.options.rendering(), self.namespace, &self.sandbox);
        let make = |how| Sandbox::new(how, self.resolver.checkout.boundary.clone());
        let render = async |part: &mut Part| {
            let Input::Renderable(renderable) = &part.resolved.input else { return };
            part.outcome = match rendering.map(|how| sandbox.get_or_init(|| make(how))) {
                Some(Ok(sandbox)) => {
                    render::render(sandbox, renderable, namespace).await.map(|one| vec![one])
                }
                Some(Err(error)) => Err(anyhow!("{error:#}")),
                None => Err(RenderingOff.into()),
            };
        };
        let at_once = std::thread::available_parallelism().map_or(1, NonZero::get);
        let parts = self.found.units[first..].iter_mut().flat_map(|unit| &mut unit.parts);
        stream::iter(parts).for_each_concurrent(at_once, render).await;

        for unit in self.found.units[first..].iter_mut().filter(|unit| unit.is_described) {
            let variables = unit.description.variables.take().map(Arc::new);
            for Part { resolved, outcome } in &mut unit.parts {
                if let (Input::Files(files), Ok(outputs)) = (&resolved.input, &mut *outcome) {
                    for path in files {
                        let again = &mut Report::default();
                        let is_new = self.counted.insert(identity(path));
                        match plain::read(path, false, if is_new { self.report } else { again }) {
                            Content::Objects(file, documents) => {
                                outputs.push(Rendered { file, documents, guess: None });
                            }
                            Content::Unread(file) if is_new => self.found.unread.push(file),
                            _ => {}
                        }
                    }
                }
                // If it fails, what it would have taken is still checked by itself. Its own
                // kustomization or chart is not: that would be a guess, or the same failure.
                let takes = if outcome.is_ok() { &resolved.takes } else { &resolved.takes[..1] };
                self.found.taken.extend(takes.iter().map(|file| identity(file)));
                for document in outcome.iter_mut().flatten().flat_map(|one| &mut one.documents) {
                    deploy(document, resolved, variables.as_ref());
                }
            }
        }
    }
}

/// Gives an object what its deploy tool adds after rendering.
fn deploy(document: &mut Document, how: &Resolved, variables: Option<&Arc<Parameters>>) {
    if how.is_namespace_forced || document.namespace.is_empty() {
        document.namespace = how.namespace.as_str().into();
    }
    if !document.json.contains(r#""kustomize.toolkit.fluxcd.io/substitute":"disabled""#) {
        document.parameters = document.parameters.take().or(variables.cloned());
    }
}
