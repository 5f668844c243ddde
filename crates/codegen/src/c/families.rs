//! Finds kernels whose C differs only in strides and loop counts, so that one function takes those as parameters.

use crate::memory::MOST_SHARED_SIZES;
use std::collections::HashMap;
use std::hash::Hash;

/// Stands before each number that may become a parameter. It is no part of C, and no name can hold it.
pub const MARK: char = '`';
/// Smaller numbers stay in the text, so that the C compiler can write their loops out.
pub const SMALLEST_MARKED: u64 = 8;
/// A kernel tries to join only so many families of its text, which keeps the search linear.
const MOST_TRIED_FAMILIES: usize = 8;
/// Each new member is compared with all before it, so a family has a limit too.
const MOST_MEMBERS: usize = 32;
/// An address within a tile lies less than this beyond a multiple of a stride.
const LARGEST_OFFSET: u64 = 255;

/// Takes the marked numbers out of a text, and leaves their marks.
pub fn take_sizes(text: &str, sizes: &mut Vec<u64>) -> String {
    let mut parts = text.split(MARK);
    let mut pattern = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        sizes.push(part[..part.len() - rest.len()].parse().expect("a number follows each mark"));
        pattern.push(MARK);
        pattern += rest;
    }
    pattern
}

/// What stands at a mark in the function of a family.
#[derive(Clone, Copy)]
enum Filling {
    /// All members have this number.
    Number(u64),
    Multiple {
        parameter: usize,
        factor: u64,
        offset: u64,
    },
}

/// Kernels that share one function.
pub struct Family {
    /// The number at each mark, for each member.
    members: Vec<Vec<u64>>,
    /// For each parameter, the mark whose number is passed for it.
    parameters: Vec<usize>,
    fillings: Vec<Filling>,
}

impl Family {
    /// `None` if the members differ in too many ways.
    fn of(members: Vec<Vec<u64>>) -> Option<Family> {
        let first = &members[0];
        let mut fillings = Vec::from_iter(first.iter().copied().map(Filling::Number));
        let differs = |mark: &usize| members.iter().any(|member| member[*mark] != first[*mark]);
        let mut marks = Vec::from_iter((0..first.len()).filter(differs));
        // The small numbers become parameters, and the larger ones are mostly their multiples.
        marks.sort_by_key(|&mark| first[mark]);
        let mut parameters = Vec::new();
        for mark in marks {
            let mut known = parameters.iter().enumerate().rev();
            let multiple = known.find_map(|(parameter, &base)| as_multiple(&members, mark, parameter, base));
            fillings[mark] =
                multiple.unwrap_or(Filling::Multiple { parameter: parameters.len(), factor: 1, offset: 0 });
            if multiple.is_none() {
                parameters.push(mark);
            }
            if parameters.len() > MOST_SHARED_SIZES {
                return None;
            }
        }
        Some(Family { members, parameters, fillings })
    }

    /// Adds a member if it fits, and says whether it did.
    fn admit(&mut self, sizes: &[u64]) -> bool {
        if self.members.len() == MOST_MEMBERS {
            return false;
        }
        let mut members = self.members.clone();
        members.push(sizes.to_vec());
        let Some(larger) = Family::of(members) else { return false };
        *self = larger;
        true
    }

    /// What a member passes for each parameter.
    pub fn arguments(&self, sizes: &[u64]) -> Vec<u64> {
        self.parameters.iter().map(|&mark| sizes[mark]).collect()
    }

    pub fn declarations(&self) -> Vec<String> {
        (0..self.parameters.len()).map(|n| format!("ptrdiff_t s{n}")).collect()
    }

    /// The text for each mark in turn.
    pub fn fillings(&self) -> impl Iterator<Item = String> {
        self.fillings.iter().map(|&filling| match filling {
            Filling::Number(size) => size.to_string(),
            Filling::Multiple { parameter, factor: 1, offset: 0 } => format!("s{parameter}"),
            Filling::Multiple { parameter, factor: 1, offset } => format!("(s{parameter} + {offset})"),
            Filling::Multiple { parameter, factor, offset: 0 } => format!("(s{parameter} * {factor})"),
            Filling::Multiple { parameter, factor, offset } => {
                format!("(s{parameter} * {factor} + {offset})")
            }
        })
    }
}

/// The number at `mark` in terms of the parameter at `base`, if one factor and one offset serve all members.
fn as_multiple(members: &[Vec<u64>], mark: usize, parameter: usize, base: usize) -> Option<Filling> {
    let least = members.iter().min_by_key(|member| member[base])?;
    let most = members.iter().max_by_key(|member| member[base])?;
    let factor = most[mark].checked_sub(least[mark])? / (most[base] - least[base]);
    let offset = least[mark].checked_sub(factor.checked_mul(least[base])?)?;
    let follows =
        |member: &Vec<u64>| factor.saturating_mul(member[base]).saturating_add(offset) == member[mark];
    (offset <= LARGEST_OFFSET && members.iter().all(follows)).then_some(Filling::Multiple {
        parameter,
        factor,
        offset,
    })
}

/// Replaces each mark of a pattern by the next filling.
pub fn filled(pattern: &str, fillings: &mut impl Iterator<Item = String>) -> String {
    let mut parts = pattern.split(MARK);
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        text.extend(fillings.next());
        text += part;
    }
    text
}

/// Gives the families in the order of their first members, and the family of each kernel.
pub fn families_of<'a, Pattern: Eq + Hash + 'a>(
    kernels: impl Iterator<Item = (&'a Pattern, &'a [u64])>,
) -> (Vec<Family>, Vec<usize>) {
    let mut families: Vec<Family> = Vec::new();
    let mut by_pattern: HashMap<&Pattern, Vec<usize>> = HashMap::new();
    let mut by_text = HashMap::new();
    let mut memberships = Vec::new();
    for (pattern, sizes) in kernels {
        let number = *by_text.entry((pattern, sizes)).or_insert_with(|| {
            let relatives = by_pattern.entry(pattern).or_default();
            let mut latest = relatives.iter().rev().take(MOST_TRIED_FAMILIES).copied();
            if let Some(number) = latest.find(|&number| families[number].admit(sizes)) {
                return number;
            }
            relatives.push(families.len());
            families.push(Family::of(vec![sizes.to_vec()]).expect("one member needs no parameter"));
            families.len() - 1
        });
        memberships.push(number);
    }
    (families, memberships)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn multiples_of_a_stride_share_its_parameter() {
        let texts =
            ["a[`16 + `56] < `9 * `20", "a[`32 + `104] < `9 * `20", "a[`16 + `56] < `9 * `64", "b[`16]"];
        let kernels = texts.map(|text| {
            let mut sizes = Vec::new();
            (take_sizes(text, &mut sizes), sizes)
        });
        let (families, memberships) =
            families_of(kernels.iter().map(|(pattern, sizes)| (pattern, &sizes[..])));
        assert_eq!(memberships, [0, 0, 0, 1]);
        assert_eq!(filled(&kernels[0].0, &mut families[0].fillings()), "a[s0 + (s0 * 3 + 8)] < 9 * s1");
        assert_eq!(families[0].arguments(&kernels[2].1), [16, 64]);
        assert_eq!(filled(&kernels[3].0, &mut families[1].fillings()), "b[16]");
    }

    #[test]
    fn kernels_that_differ_in_too_many_numbers_stay_apart() {
        let sizes =
            [1000, 5000].map(|first| Vec::from_iter((0..=MOST_SHARED_SIZES as u64).map(|n| first + n * 300)));
        let (_, memberships) = families_of(sizes.iter().map(|sizes| (&(), &sizes[..])));
        assert_eq!(memberships, [0, 1]);
    }
}
