//! Reads single values out of JSON text without building a tree, so that a
//! review costs no more memory than its own bytes.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// A string that is borrowed unless it holds escapes.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

impl std::ops::Deref for Str<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// What stands beside a wanted key in one object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Siblings {
    /// The key `.`, by which a set of managed fields claims the object itself.
    pub dot: bool,
    pub others: bool,
}

/// How far a path leads into a set of managed fields.
#[derive(Debug, Default)]
pub struct Descent {
    /// One for each object that was entered. Once the key is found with others beside it, the
    /// levels above no longer matter and are left incomplete.
    pub levels: Vec<Siblings>,
    pub is_found: bool,
}

impl Descent {
    fn is_settled(&self) -> bool {
        self.is_found && self.levels.last().is_some_and(|siblings| siblings.others)
    }
}

/// In one pass, which ends as early as it can: these sets are most of the tokens of a review.
pub fn descend(root: Option<&RawValue>, path: &[String]) -> serde_json::Result<Descent> {
    let mut descent = Descent::default();
    if let Some(object) = root.filter(|value| value.get().starts_with('{')) {
        let level = Level { path, descent: &mut descent };
        let ended = level.deserialize(&mut serde_json::Deserializer::from_str(object.get()));
        // Leaving an object half read is an error to the parser.
        if !descent.is_settled() {
            ended?;
        }
    }
    Ok(descent)
}

struct Level<'a> {
    path: &'a [String],
    descent: &'a mut Descent,
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, object: D) -> Result<(), D::Error> {
        object.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a set of fields")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { path, descent } = self;
        let depth = descent.levels.len();
        descent.levels.push(Siblings::default());
        while let Some(key) = map.next_key::<Str>()? {
            if *key != *path[depth] {
                let siblings = &mut descent.levels[depth];
                *(if &*key == "." { &mut siblings.dot } else { &mut siblings.others }) = true;
            } else if descent.is_found || descent.levels.len() > depth + 1 {
                return Err(de::Error::custom("a field is repeated"));
            } else if depth + 1 < path.len() {
                map.next_value_seed(Level { path, descent })?;
                continue;
            } else {
                descent.is_found = true;
            }
            if descent.is_settled() {
                return Err(de::Error::custom("settled"));
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// The value at a path, and how many objects were entered. It reads no further than it must.
pub fn find<'a>(
    root: Option<&'a RawValue>,
    path: &[&str],
) -> serde_json::Result<(usize, Option<&'a RawValue>)> {
    let (mut entered, mut value) = (0, root);
    for key in path {
        let Some(object) = value.take().filter(|value| value.get().starts_with('{')) else {
            break;
        };
        let ended = serde_json::Deserializer::from_str(object.get())
            .deserialize_map(First(key, &mut value));
        // Leaving an object half read is an error to the parser.
        if value.is_none() {
            ended?;
        }
        entered += 1;
    }
    Ok((entered, value))
}

struct First<'k, 'de>(&'k str, &'k mut Option<&'de RawValue>);

impl<'de> Visitor<'de> for First<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<Str>()? {
            if *key == *self.0 {
                *self.1 = Some(map.next_value()?);
                break;
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// Hands over each entry of an object of strings.
pub fn for_each_entry(object: &RawValue, take: impl FnMut(&str, &str)) -> serde_json::Result<()> {
    serde_json::Deserializer::from_str(object.get()).deserialize_map(Entries(take))
}

struct Entries<F>(F);

impl<'de, F: FnMut(&str, &str)> Visitor<'de> for Entries<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<Str, Str>()? {
            self.0(&key, &value);
        }
        Ok(())
    }
}
