//! Parses and evaluates the condition inside `select[]`.

use std::{cmp::Ordering, fmt, str::FromStr, sync::Arc};

use super::Attribute;
use crate::{
    ParseError, Size,
    scanner::{Condition, MAX_DEPTH, Operator, Scanner},
};

/// A host, as a condition sees it. `None` stands for a value that is not known.
pub trait HostValues {
    /// The value of an attribute.
    fn number(&self, attribute: &Attribute) -> Option<f64>;
    /// An upper bound on an attribute whose value is not known. No attribute is ever below 0.
    fn at_most(&self, _attribute: &Attribute) -> Option<f64> {
        None
    }
    /// The host's name.
    fn name(&self) -> &str;
    /// The host's processor and system, such as `x86_64Linux`.
    fn host_type(&self) -> Option<&str>;
}

/// A condition on a host, such as `mem>4G && !(fpga || hname==c01)`. Two conditions are equal if
/// their texts are.
#[derive(Debug, Clone)]
pub struct Select {
    text: Arc<str>,
    root: Arc<Node>,
}

#[derive(Debug)]
enum Node {
    Any(Vec<Node>),
    All(Vec<Node>),
    Not(Box<Node>),
    Compare(Attribute, Operator, f64),
    NameIs(String),
    TypeIs(String),
}

impl Select {
    /// Whether the host meets the condition; `None` if the answer depends on a value that is not
    /// known.
    pub fn holds(&self, host: &impl HostValues) -> Option<bool> {
        self.root.holds(host)
    }

    /// Every attribute that the condition reads.
    pub fn attributes(&self) -> Vec<&Attribute> {
        let mut found = Vec::new();
        let mut nodes = vec![&*self.root];
        while let Some(node) = nodes.pop() {
            match node {
                Node::Any(parts) | Node::All(parts) => nodes.extend(parts),
                Node::Not(inner) => nodes.push(inner),
                Node::Compare(attribute, ..) => found.push(attribute),
                Node::NameIs(_) | Node::TypeIs(_) => {}
            }
        }
        found
    }
}

impl Node {
    fn holds(&self, host: &impl HostValues) -> Option<bool> {
        // One true part decides an `||`, and one false part an `&&`, whatever else is unknown.
        let decided_by = |parts: &[Self], deciding: bool| {
            let mut result = Some(!deciding);
            for part in parts {
                match part.holds(host) {
                    Some(value) if value == deciding => return Some(deciding),
                    Some(_) => {}
                    None => result = None,
                }
            }
            result
        };
        match self {
            Self::Any(parts) => decided_by(parts, true),
            Self::All(parts) => decided_by(parts, false),
            Self::Not(inner) => inner.holds(host).map(|holds| !holds),
            Self::Compare(attribute, test, bound) => {
                let (least, most) = match host.number(attribute) {
                    Some(value) => (value, value),
                    None => (0.0, host.at_most(attribute)?),
                };
                // The answer is known if it is the same at both ends of the possible range, and at the
                // value in that range that is nearest to the bound.
                let holds_at =
                    |value: f64| test.holds(value.partial_cmp(bound).unwrap_or(Ordering::Less));
                let answer = holds_at(least);
                let is_known =
                    holds_at(most) == answer && holds_at(bound.max(least).min(most)) == answer;
                is_known.then_some(answer)
            }
            Self::NameIs(name) => Some(host.name() == name),
            Self::TypeIs(name) if name == "any" => Some(true),
            Self::TypeIs(name) => Some(host.host_type()?.eq_ignore_ascii_case(name)),
        }
    }
}

fn word<'a>(scanner: &mut Scanner<'a>, what: &str) -> Result<&'a str, String> {
    scanner.word(what, "-_.").map(|(word, _)| word)
}

impl Condition for Node {
    fn any(choices: Vec<Self>) -> Self {
        Self::Any(choices)
    }

    fn all(parts: Vec<Self>) -> Self {
        Self::All(parts)
    }

    fn not(inner: Self) -> Self {
        Self::Not(Box::new(inner))
    }

    fn test(scanner: &mut Scanner<'_>) -> Result<Self, String> {
        let name = word(scanner, "a resource name")?;
        let operator = scanner.operator();
        let is = match name {
            "hname" => Self::NameIs,
            "type" => Self::TypeIs,
            _ => return number_test(scanner, name, operator),
        };
        match operator {
            Some(Operator::Equal) => Ok(is(word(scanner, "a name")?.into())),
            Some(Operator::Unequal) => Ok(Self::not(is(word(scanner, "a name")?.into()))),
            _ => Err(format!("`{name}` is compared with == or !=")),
        }
    }
}

fn number_test(
    scanner: &mut Scanner<'_>,
    name: &str,
    operator: Option<Operator>,
) -> Result<Node, String> {
    let attribute: Attribute = name.parse().map_err(|error: ParseError| error.to_string())?;
    let Some(operator) = operator else {
        return Ok(Node::Compare(attribute, Operator::Unequal, 0.0));
    };
    let word = word(scanner, "a number")?;
    let bound = if attribute.is_size() {
        word.parse::<Size>().map_err(|error| error.to_string())?.as_mb()
    } else {
        let number = word.parse::<f64>().ok().filter(|number| number.is_finite());
        number.ok_or_else(|| format!("`{name}` is compared with a number, not `{word}`"))?
    };
    Ok(Node::Compare(attribute, operator, bound))
}

impl FromStr for Select {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |hint| ParseError::new(text, "a condition", hint);
        let root = Node::read(text, MAX_DEPTH).map_err(invalid)?;
        Ok(Self { text: text.trim().into(), root: Arc::new(root) })
    }
}

impl fmt::Display for Select {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl PartialEq for Select {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Select {}

impl PartialOrd for Select {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Select {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host with 8 GB free, the tag `fpga`, and an unknown number of processors.
    struct Host;

    impl HostValues for Host {
        fn number(&self, attribute: &Attribute) -> Option<f64> {
            match attribute.to_string().as_str() {
                "mem" => Some(8192.0),
                "fpga" => Some(1.0),
                "ncpus" => None,
                _ => Some(0.0),
            }
        }
        fn name(&self) -> &str {
            "node-1"
        }
        fn host_type(&self) -> Option<&str> {
            Some("x86_64Linux")
        }
    }

    #[test]
    fn conditions_follow_the_usual_precedence() {
        for (text, holds) in [
            ("mem>4G", Some(true)),
            ("mem >= 8192 && mem<=8GB", Some(true)),
            ("fpga || ssd && mem<1", Some(true)),
            ("(fpga || ssd) && mem<1", Some(false)),
            ("!ssd && hname=='node-1'", Some(true)),
            ("hname!=node-1", Some(false)),
            ("type==X86_64LINUX && type=any", Some(true)),
            ("ncpus>4", None),
            ("ncpus>4 || fpga", Some(true)),
            ("ncpus>4 && ssd", Some(false)),
        ] {
            assert_eq!(text.parse::<Select>().unwrap().holds(&Host), holds, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_pointed_at() {
        let deep = "(".repeat(1000);
        for (text, hint) in [
            ("mem>", "expected a number at the end"),
            ("(fpga", "expected `)`"),
            ("fpga ssd", "expected && or || at `ssd`"),
            ("ut>high", "`ut` is compared with a number"),
            ("hname>3", "== or !="),
            (&deep, "nested more than 32"),
        ] {
            let error = text.parse::<Select>().unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
