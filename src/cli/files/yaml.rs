//! Reads YAML in memory that is bounded by the text's size, and finds a value's line again.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Result, anyhow};
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_saphyr::Spanned;
use serde_saphyr::granit_parser::{Event, Parser};

use crate::model::document::{Origin, pointer_step};
use crate::text;

const MAX_VALUES: usize = 4_000_000;

/// Each document as JSON text, with the line where it starts.
pub fn to_json(file: &str, yaml: &str) -> Result<Vec<(u64, Vec<u8>)>> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // As kubectl does; charts often repeat a label.
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        // The defaults suit one configuration file, not a cluster's worth of objects.
        budget: serde_saphyr::budget! {
            max_documents: 200_000,
            max_nodes: MAX_VALUES,
            max_events: 3 * MAX_VALUES,
            max_depth: 120,
            max_recorded_anchor_events: 250_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Spanned<JsonText>> = serde_saphyr::from_multiple_with_options(yaml, options)
        .map_err(|error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            anyhow!("{file}{line}: {}", text::clip(&cause, 500))
        })?;
    Ok(documents.into_iter().map(|json| (json.referenced.line(), json.value.0)).collect())
}

/// Written as it is read. serde-transcode does the same, but loses an error's line.
#[derive(Default)]
struct JsonText(Vec<u8>);

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        let mut json = Self::default();
        yaml.deserialize_any(&mut json)?;
        Ok(json)
    }
}

impl JsonText {
    fn write<E: Error>(&mut self, scalar: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut self.0, &scalar).map_err(E::custom)
    }

    fn close(&mut self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for &mut JsonText {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        yaml.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut JsonText {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.write(())
    }

    fn visit_none<E: Error>(self) -> Result<(), E> {
        self.write(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.write(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<(), E> {
        self.write(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while items.next_element_seed(&mut *self)?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while let Some(key) = fields.next_key::<String>()? {
            self.write(key)?;
            self.0.push(b':');
            fields.next_value_seed(&mut *self)?;
            self.0.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}

/// An open sequence or mapping.
struct Collection {
    /// Absent where nothing is looked for.
    pointer: Option<String>,
    is_mapping: bool,
    nodes: usize,
    key: Option<String>,
}

/// Moves each origin from its document's line to that of its value or, if that is not written
/// out, of the nearest thing around it. It takes one pass, however many there are.
pub fn find_lines(yaml: &str, origins: &mut [&mut Origin]) {
    let outwards = |origin: &Origin| {
        let ends = origin.pointer.rmatch_indices('/').map(|(end, _)| end);
        let ends = std::iter::once(origin.pointer.len()).chain(ends);
        ends.map(|end| (origin.line, origin.pointer[..end].to_owned())).collect::<Vec<_>>()
    };
    let mut lines: HashMap<_, Option<u64>> =
        origins.iter().flat_map(|origin| outwards(origin)).map(|place| (place, None)).collect();

    let (mut document, mut open) = (None, Vec::<Collection>::new());
    for (event, span) in Parser::new_from_str(yaml).map_while(Result::ok) {
        if matches!(event, Event::MappingEnd | Event::SequenceEnd) {
            open.pop();
        } else if event.is_node() {
            let line = Some(span.start.line() as u64);
            let mut note = |document, pointer: String| {
                let place = (document, pointer);
                *lines.get_mut(&place)? = line;
                Some(place.1)
            };
            let pointer = match open.last_mut() {
                None => {
                    document = line;
                    note(document, String::new())
                }
                Some(Collection { pointer: None, .. }) => None,
                Some(Collection { pointer: Some(around), is_mapping, nodes, key }) => {
                    *nodes += 1;
                    if !*is_mapping {
                        note(document, format!("{around}/{}", *nodes - 1))
                    } else if *nodes % 2 == 0 {
                        key.take()
                    } else {
                        let step = event.scalar().map(|(name, _)| pointer_step(name));
                        *key = step.and_then(|step| note(document, format!("{around}{step}")));
                        None
                    }
                }
            };
            let is_mapping = matches!(event, Event::MappingStart(..));
            if is_mapping || matches!(event, Event::SequenceStart(..)) {
                open.push(Collection { pointer, is_mapping, nodes: 0, key: None });
            }
        }
    }
    for origin in origins {
        let found = outwards(origin).iter().find_map(|place| lines[place]);
        origin.line = found.or(origin.line);
    }
}
