//! This module converts a script's line ends to LF. A shell takes a CR for part of a command, but
//! data inside the script may need to keep its CRs.

/// A script with LF at the end of its lines.
pub(super) struct Converted {
    pub(super) text: Vec<u8>,
    /// The first line that still ends in CR, unless the script is partly binary.
    pub(super) kept_cr_line: Option<usize>,
}

/// Whether a here-document or a quoted string may begin at the end of this line.
fn may_begin_data(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let is_open = |quote: &u8| line.iter().filter(|byte| *byte == quote).count() % 2 == 1;
    let has_here = line.windows(2).any(|pair| pair == b"<<");
    !line.starts_with(b"#") && (has_here || b"'\"".iter().any(is_open))
}

/// Converts the line ends of a script. The first line shows how the editor ended every line, and
/// that ending is always dropped. Any further CR is dropped only up to the point where data may
/// begin. A script that holds binary data, such as an installer, is left alone.
pub(super) fn convert(bytes: &[u8]) -> Converted {
    if bytes.contains(&0) {
        return Converted { text: bytes.into(), kept_cr_line: None };
    }
    let end = if bytes.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut lines: Vec<_> = bytes.split(|byte| *byte == end).collect();
    let returns = |line: &[u8]| line.iter().rev().take_while(|byte| **byte == b'\r').count();
    let usual = returns(lines[0]);
    let mut is_code = true;
    for line in &mut lines {
        is_code &= !may_begin_data(line);
        let dropped = if is_code { returns(line) } else { returns(line).min(usual) };
        *line = &line[..line.len() - dropped];
        // Lines that the shell never reaches may be data.
        is_code &= !line.starts_with(b"exit") && !line.starts_with(b"exec ");
    }
    let kept_cr_line = lines.iter().position(|line| line.ends_with(b"\r")).map(|nth| nth + 1);
    Converted { text: lines.join(&b'\n'), kept_cr_line }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_carriage_return_goes_unless_it_may_be_data() {
        for (saved, converted, kept_cr_line) in [
            ("a\r\n\r\nb\r\n", "a\n\nb\n", None),
            ("a\r\rb\r", "a\n\nb\n", None),
            ("# it's\na\r\r\nb\r\n", "# it's\na\nb\n", None),
            ("cat <<E\r\na\r\nb\r\r\nE\r\n", "cat <<E\na\nb\r\nE\n", Some(3)),
            ("a\ncat <<E\nb\r\nE\n", "a\ncat <<E\nb\r\nE\n", Some(3)),
            ("a\nb='\r\n'\n", "a\nb='\r\n'\n", Some(2)),
            ("a\nexit\r\nb\r\n", "a\nexit\nb\r\n", Some(3)),
            ("tr -d '\r'\n", "tr -d '\r'\n", None),
            ("a\r\n\0\r\n", "a\r\n\0\r\n", None),
        ] {
            let got = convert(saved.as_bytes());
            assert_eq!((&got.text[..], got.kept_cr_line), (converted.as_bytes(), kept_cr_line));
        }
    }
}
