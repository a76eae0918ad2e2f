//! Keeps names that users chose from acting on a terminal, a log or a shell.

use std::borrow::Cow;
use std::fmt::Write as _;

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Control characters, line separators and the marks that reorder text.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with active characters spelled out.
pub fn plain(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut spelled = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) {
            spelled.extend(c.escape_default());
        } else {
            spelled.push(c);
        }
    }
    spelled.into()
}

/// At most `bytes` bytes of the text, ending in `...` if it was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes.saturating_sub(3))])
}

/// At most `width` columns. Names differ most at their end, and errors end in their cause.
pub fn without_middle(text: &str, width: usize) -> String {
    fn fitting(chars: impl Iterator<Item = char>, mut room: usize) -> usize {
        let fits = |c: &char| {
            room.checked_sub(c.width().unwrap_or(0)).inspect(|&left| room = left).is_some()
        };
        chars.take_while(fits).map(char::len_utf8).sum()
    }

    if text.width() <= width {
        return text.to_owned();
    }
    let room = width.saturating_sub(1);
    let head = fitting(text.chars(), room / 3);
    let tail = fitting(text[head..].chars().rev(), room - room / 3);
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// Escapes the active characters that JSON allows raw inside its strings.
pub fn inert_json(json: String) -> String {
    if json.is_ascii() && !json.contains('\x7f') {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\x7f' && is_active(c) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    serde_json::to_string(value).map(inert_json)
}

/// One word of a command that the reader is meant to paste.
pub fn shell_word(text: &str) -> String {
    // Quoting fails only on NUL, which `plain` has spelled out.
    shlex::try_quote(&plain(text)).unwrap_or_default().into_owned()
}

/// An object as kubectl takes it: `hpa/web`.
pub fn object(kind: &str, name: &str) -> String {
    format!("{kind}/{name}")
}

/// An object with its group spelled out: `deployment.apps/web`.
pub fn resource_name(group: &str, kind: &str, name: &str) -> String {
    object(
        &[kind.to_ascii_lowercase().as_str(), if group.is_empty() { "" } else { "." }, group]
            .concat(),
        name,
    )
}

pub fn kubectl(verb: &str, namespace: &str, object: &str) -> String {
    format!("kubectl {verb} -n {} {}", shell_word(namespace), shell_word(object))
}

pub fn counted<N: std::fmt::Display + PartialEq + From<u8> + Copy>(
    number: N,
    one: &str,
    many: &str,
) -> String {
    format!("{number} {}", if number == N::from(1) { one } else { many })
}

/// A replica count that may be absent.
pub fn count(replicas: Option<i32>) -> String {
    replicas.map_or_else(|| "none".to_owned(), |replicas| replicas.to_string())
}

/// Whether a name can stand in a URL as it is.
pub fn is_path_segment(text: &str) -> bool {
    !text.starts_with('.')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\n\x1b[31m\u{9b}\u{202e}é";

    #[test]
    fn active_characters_are_spelled_out() {
        assert_eq!(plain(HOSTILE), r"a\n\u{1b}[31m\u{9b}\u{202e}é");
    }

    #[test]
    fn json_keeps_the_value_and_holds_no_active_character() {
        let line = json_line(&HOSTILE).unwrap();
        assert!(!line.contains(is_active));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), HOSTILE);
    }

    #[test]
    fn clipping_respects_character_boundaries() {
        assert_eq!(clip("éééé", 6), "é...");
        assert_eq!(clip("ééé", 6), "ééé");
    }

    #[test]
    fn a_shell_word_cannot_start_another_command() {
        assert_eq!(shell_word("web"), "web");
        assert_eq!(shell_word("a; rm x"), "'a; rm x'");
    }
}
