//! Parses and formats amounts of memory and of GPUs.

use std::{fmt, str::FromStr};

use crate::ParseError;

/// Splits a leading decimal number, which has no sign or exponent, from what follows it.
pub(crate) fn split_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

/// A number of bytes. A size is written with K, M, G, T or P, in powers of 1024, and a bare number
/// means MB.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    /// One megabyte, the unit that users and policies see.
    pub const MB: u64 = 1 << 20;
    const UNITS: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

    /// The size in megabytes.
    pub fn as_mb(self) -> f64 {
        self.0 as f64 / Self::MB as f64
    }
}

impl FromStr for Size {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = || ParseError::new(text, "a size", "write MB, or a unit as in 512M or 1.5G");
        let (number, unit) = split_number(text.trim()).ok_or_else(invalid)?;
        let unit = unit.to_ascii_uppercase();
        let mut letters = unit.chars();
        let shift = match (letters.next(), letters.as_str()) {
            (None, _) => 20,
            (Some('B'), "") => 0,
            (Some(prefix), "" | "B" | "IB") => {
                10 * (1 + Self::UNITS.iter().position(|&u| u == prefix).ok_or_else(invalid)?)
            }
            _ => return Err(invalid()),
        };
        let bytes = (number * (1u64 << shift) as f64).ceil();
        if bytes > (1u64 << 56) as f64 {
            return Err(ParseError::new(text, "a size", "it is over 64P"));
        }
        Ok(Self(bytes as u64))
    }
}

/// Rounds to a tenth of the largest unit that fits.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut number = self.0 as f64;
        let mut unit = 'B';
        for larger in Self::UNITS {
            if number >= 1024.0 {
                number /= 1024.0;
                unit = larger;
            }
        }
        write!(f, "{}{unit}", (number * 10.0).round() / 10.0)
    }
}

/// An amount of GPU, in thousandths of a device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gpus(pub u64);

impl Gpus {
    /// The number of parts in one whole device.
    pub const WHOLE: u64 = 1000;

    /// The amount in devices.
    pub fn as_f64(self) -> f64 {
        self.0 as f64 / Self::WHOLE as f64
    }
}

impl FromStr for Gpus {
    type Err = ParseError;

    /// Rounds down, so that sixteen jobs of 0.0625 share one device.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        match split_number(text.trim()) {
            Some((devices, "")) if devices == 0.0 || (0.001..=1e6).contains(&devices) => {
                Ok(Self((devices * Self::WHOLE as f64 + 1e-6) as u64))
            }
            _ => Err(ParseError::new(text, "an amount of GPUs", "write a number, as in 2 or 0.25")),
        }
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size() {
        for (text, bytes) in [
            ("100", 100 << 20),
            ("250.0", 250 << 20),
            ("0.5G", 512 << 20),
            ("4gb", 4 << 30),
            ("1 TiB", 1 << 40),
            ("1000KB", 1000 << 10),
            ("12b", 12),
        ] {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for text in ["", "G", "-1", "1X", "1GG", "1.2.3", "1é", "999999P"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!(Size(1536 << 20).to_string(), "1.5G");
    }

    #[test]
    fn fractions_of_a_gpu_add_up_to_at_most_a_whole() {
        for (text, parts) in [("2", 2000), ("0.25", 250), ("0.0625", 62), ("0.29", 290)] {
            assert_eq!(text.parse(), Ok(Gpus(parts)), "{text}");
        }
        assert!("0.0001".parse::<Gpus>().is_err());
    }
}
