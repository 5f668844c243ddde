//! Turns a model's text into C identifiers and comments, so that it can never become code.

use crate::Error;

/// Keywords of C and C++, and lower-case names that standard headers and compilers define as macros or types.
const KEYWORDS: &str = "alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char class \
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue \
    contract_assert decltype default delete do double dynamic_cast else enum errno explicit export extern false far \
    float for fortran friend goto i386 if imaginary inline int interface linux long math_errhandling mips mutable \
    namespace near new noexcept noreturn not not_eq nullptr operator or or_eq pascal pixel private protected public \
    register reinterpret_cast requires restrict return short signed sizeof small sparc static static_assert \
    static_cast std stderr stdin stdout struct sun switch template this thread_local throw true try typedef typeid \
    typename typeof typeof_unqual union unix unsigned using vector virtual void volatile while xor xor_eq";

/// The functions, objects, types and macros of the C library, and the compilers' built-in functions, as
/// `scripts/generate_reserved_names.py` found them.
const LIBRARY_NAMES: &str = include_str!("reserved_names.txt");

/// What those headers do not show: the entry point, the linker's symbols, and a macro of every Windows program.
const SYSTEM_NAMES: &str = "main edata end etext S_OK";

/// The longest name taken from a model; C99 promises 63 significant characters.
const LONGEST_NAME: usize = 48;

fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == name)
}

fn is_keyword(name: &str) -> bool {
    is_listed(KEYWORDS, name) || name.ends_with("_t") || name.starts_with("kc_")
}

/// Why a name cannot prefix the generated symbols and name a function itself, if it cannot.
pub fn objection(name: &str) -> Option<String> {
    let upper = name.to_uppercase();
    // No other symbol of the header ends as one of a library does.
    let symbols = [name.to_owned(), format!("{name}_load"), format!("{name}_attach"), format!("{upper}_OK")];
    if !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        Some("it must be a letter followed by letters, digits and underscores".into())
    } else if upper == "KC" || upper.starts_with("KC_") {
        Some("the generated C uses that prefix itself".into())
    } else if is_keyword(name) {
        Some("C or C++ reserves it".into())
    } else {
        let is_taken = |symbol: &&String| is_listed(LIBRARY_NAMES, symbol) || is_listed(SYSTEM_NAMES, symbol);
        symbols.iter().find(is_taken).map(|symbol| format!("the C library already has {symbol}"))
    }
}

/// Refuses a name that the generated C cannot have, and offers the nearest that it can.
pub fn check_model_name(name: &str) -> Result<(), Error> {
    objection(name).map_or(Ok(()), |cause| {
        let nearest = model_name_from(name);
        Err(Error::new(format!("{name:?} cannot be a model name: {cause}"))
            .remedy(format!("try --model-name {nearest}")))
    })
}

/// The valid model name nearest to a file's stem.
pub fn model_name_from(stem: &str) -> String {
    let name: String = stem.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let candidates = [name.clone(), format!("model_{name}")];
    candidates.into_iter().find(|name| objection(name).is_none()).unwrap_or(format!("model_{name}_model"))
}

/// Lower-case words joined by single underscores; perhaps empty. Macros are upper-case, so none is among these.
pub fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let joined: String =
        words.collect::<Vec<_>>().join("_").to_lowercase().chars().take(LONGEST_NAME).collect();
    joined.trim_end_matches('_').to_owned()
}

/// Hands out parameter names that are distinct and mean nothing else.
pub struct Namespace(std::collections::HashSet<String>);

impl Namespace {
    pub fn without(taken: impl IntoIterator<Item = String>) -> Namespace {
        Namespace(taken.into_iter().collect())
    }

    /// `kind` stands in front where the text alone is no usable name.
    pub fn claim(&mut self, text: &str, kind: &str) -> String {
        let name = match words(text) {
            name if name.is_empty() => kind.to_owned(),
            name if name.ends_with("_t") => format!("{kind}_{name}_"),
            name if is_keyword(&name) || name.starts_with(|c: char| c.is_ascii_digit()) => {
                format!("{kind}_{name}")
            }
            name => name,
        };
        let numbered = (self.0.len()..).map(|n| format!("{}_{n}", name.trim_end_matches('_')));
        let name =
            [name.clone()].into_iter().chain(numbered).find(|name| !self.0.contains(name)).unwrap_or(name);
        self.0.insert(name.clone());
        name
    }
}

/// Text that is safe inside a block comment: ASCII, with nothing that forms a delimiter, trigraph or splice.
pub fn comment_text(text: &str) -> String {
    const LONGEST: usize = 120;
    let safe = |c: char| match c {
        '*' | '?' | '\\' => "_".to_owned(),
        ' '..='~' => c.to_string(),
        _ => format!("<U+{:04X}>", u32::from(c)),
    };
    let ellipsis = if text.chars().nth(LONGEST).is_some() { "..." } else { "" };
    text.chars().take(LONGEST).map(safe).collect::<String>() + ellipsis
}

/// A C string literal of any bytes.
pub fn string_literal(bytes: &[u8]) -> String {
    let escaped = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\?".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", bytes.iter().map(escaped).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(comment_text("a*/ b??/\n\\é"), "a_/ b__/<U+000A>_<U+00E9>");
        assert_eq!(string_literal(b"a\"??/\n1"), r#""a\042\077\077/\0121""#);
        let mut names = Namespace::without(["arena".to_owned()]);
        let claimed = ["int", "a.b", "a/b", "arena", "7", "日本", "size_t", "NULL"]
            .map(|text| names.claim(text, "input"));
        assert_eq!(
            claimed,
            ["input_int", "a_b", "a_b_3", "arena_4", "input_7", "input", "input_size_t_", "null"]
        );
    }

    #[test]
    fn model_names_avoid_the_c_library() {
        let names = ["kws", "expf", "main", "3d-net", "class", "my_t"].map(model_name_from);
        assert_eq!(
            names,
            ["kws", "model_expf", "model_main", "model_3d_net", "model_class", "model_my_t_model"]
        );
        for name in ["strerror", "x", "R", "index", "y1", "time", "atomic", "end", "Kc_net", "", "größe"] {
            let nearest = model_name_from(name);
            let refusal = check_model_name(name).unwrap_err().to_string();
            assert!(refusal.ends_with(&format!("try --model-name {nearest}")), "{refusal}");
            check_model_name(&nearest).unwrap();
        }
    }
}
