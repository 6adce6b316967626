//! Answers that are neither a number nor a label, compared as normalised text.

use std::collections::HashSet;

use super::extraction::{Extracted, Extraction, NoAnswer, Scope};
use super::number::Number;
use super::plain::plain;
use super::quantity::Quantity;
use super::tokens::{self, Token, TokenKind, Tokens, before_first, has_any, is_at, spelling};
use super::units::Unit;
use super::words::{self, ALTERNATIVES, COPULAS, GRAMMAR, NEGATIONS};

/// Signs that part the entries of a list, a tuple, an interval or a matrix.
const STRUCTURE: &str = ", ; & ( ) [ ] { } ∪ =";
const COMMA: Token<'static> = Token { kind: TokenKind::Sign, text: ",", is_glued: true };
/// Each letter, and then its forms with an accent.
const ACCENTS: &str = "aàáâãäåā cçćč eèéêëēě iìíîïī nñń oòóôõöøō sśšş uùúûüū yýÿ zźżž";
/// The one spelling of each symbol that has several.
const SYMBOLS: &str = "sqrt=√ factorial=! inf=∞ infinity=∞ emptyset=∅ varnothing=∅ cap=∩ dots=... \
    ldots=... cdots=... …=... dbinom=binom tbinom=binom ℝ=R ℚ=Q ℤ=Z ℕ=N ℂ=C alpha=α beta=β gamma=γ \
    delta=δ epsilon=ε varepsilon=ε zeta=ζ eta=η theta=θ kappa=κ lambda=λ mu=μ nu=ν xi=ξ pi=π rho=ρ \
    sigma=σ tau=τ phi=φ varphi=φ chi=χ psi=ψ omega=ω";

/// Words, or mathematics such as `2√3` and `(1, 2]`.
#[derive(Debug)]
pub(super) struct Expression {
    /// The `x` of `x = 2√3`.
    name: Option<String>,
    atoms: Vec<Atom>,
    unit: Unit,
    /// The expression starts with a word, as "Apollo 11" does.
    is_prose: bool,
    /// The letters of its variables and symbols, in their own case.
    symbols: String,
    /// The expression has both `R` and `r`, or a prefix as in `mW`.
    has_telling_case: bool,
}

#[derive(Debug, PartialEq)]
enum Atom {
    Number(Number),
    Letter(char),
}

impl Expression {
    pub(super) fn new(tokens: Tokens<'_>) -> Self {
        let tokens = with_one_name(trimmed(tokens));
        let (name, tokens) = split_name(&tokens);
        let is_prose = !tokens.is_empty() && is_english(tokens, 0);
        let (tokens, unit) = split_unit(tokens);
        let mut atoms = Vec::new();
        if tokens.first().is_some_and(|it| it.is("( [ {")) {
            // In `[1,100]` the comma parts two numbers. In `[1,000, 2,000]` the spaces do.
            let text = spelling(tokens);
            let spaced = if text.contains(", ") { text } else { text.replace(',', ", ") };
            push_entries(&mut atoms, &tokens::tokens(&spaced));
        } else {
            push_entries(&mut atoms, tokens);
        }
        let variables = || (0..tokens.len()).filter(|&at| words::is_variable(tokens, at));
        let symbols: String = variables().map(|at| tokens[at].text).collect();
        let has_prefix =
            variables().any(|at| matches!(tokens[at].text.as_bytes(), [b'a'..=b'z', b'A'..=b'Z']));
        let has_both =
            ('a'..='z').any(|it| symbols.contains(it) && symbols.contains(it.to_ascii_uppercase()));
        Self { name, atoms, unit, is_prose, symbols, has_telling_case: has_prefix || has_both }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.atoms.is_empty()
    }

    /// Whether the expression has a number or a sign in it, unlike a name.
    fn is_formula(&self) -> bool {
        !self.is_prose
            && self.atoms.iter().any(|atom| match atom {
                Atom::Number(_) => true,
                Atom::Letter(letter) => "+/^√π∞=<>≤≥".contains(*letter),
            })
    }

    /// The members of a set such as `{1, 2}`, if none of them has a comma of its own.
    fn members(&self) -> Option<Vec<&[Atom]>> {
        let [Atom::Letter('{'), inside @ .., Atom::Letter('}')] = &self.atoms[..] else {
            return None;
        };
        let members: Vec<_> = inside.split(|it| *it == Atom::Letter(',')).collect();
        let count = |member: &[Atom], signs: &str| {
            member.iter().filter(|it| matches!(it, Atom::Letter(it) if signs.contains(*it))).count()
        };
        members.iter().all(|it| count(it, "([{") == count(it, ")]}")).then_some(members)
    }

    fn matches(&self, other: &Self) -> bool {
        let names = self.name.as_ref().zip(other.name.as_ref());
        let is_same_set = self.members().zip(other.members()).is_some_and(|(ours, its)| {
            ours.len() == its.len()
                && ours.iter().all(|member| its.contains(member))
                && its.iter().all(|member| ours.contains(member))
        });
        let case_counts = self.is_formula() && (self.has_telling_case || other.has_telling_case);
        let has_other_case = case_counts
            && self.symbols != other.symbols
            && self.symbols.eq_ignore_ascii_case(&other.symbols);
        (self.atoms == other.atoms && !has_other_case || is_same_set)
            && names.is_none_or(|(ours, its)| ours == its)
            && self.unit.agrees_with(&other.unit)
    }

    pub(super) fn read(&self, tokens: Tokens<'_>, scope: Scope, question: &str) -> Extraction {
        let found = |tokens: Tokens<'_>| Extracted {
            text: spelling(trimmed(tokens)),
            is_right: Self::new(tokens).matches(self),
        };
        let tokens = trimmed(tokens);
        if tokens.is_empty() {
            return Err(NoAnswer::Absent);
        }
        let whole = found(tokens);
        if whole.is_right {
            return Ok(whole);
        }
        let point = match scope {
            Scope::End if self.is_formula() => last_formula(tokens)?,
            Scope::End => conclusion(tokens, question)?,
            Scope::Whole | Scope::Start => tokens,
        };
        if has_any(point, ALTERNATIVES) {
            return Err(NoAnswer::Several);
        }
        let bare = found(without_aside(point, question));
        if bare.is_right && !self.is_formula() {
            return Ok(bare);
        }
        // `2√3 ≈ 3.46` gives its answer first, and `√12 = 2√3` last.
        let exact = before_first(point, "≈");
        let is_list = has_any(exact, ", ; and");
        let result =
            exact.rsplit(|it| it.is("=")).next().filter(|_| !is_list && is_calculation(exact));
        Ok(found(result.unwrap_or(exact)))
    }
}

fn is_english(tokens: Tokens<'_>, at: usize) -> bool {
    tokens[at].is_word() && !words::is_symbol(&tokens[at]) && !words::is_variable(tokens, at)
}

/// The `Lima` of "Lima, not Cusco", of "Lima (1535)", and of "Lima, Peru" where the question names
/// Peru. Other brackets may hold a second guess.
fn without_aside<'a>(tokens: Tokens<'a>, question: &str) -> Tokens<'a> {
    let Some(at) = tokens.iter().position(|it| it.is(", (")) else { return tokens };
    let (name, aside) = tokens.split_at(at);
    let is_aside = match aside {
        [_, not, rest @ ..] if not.is("not") => {
            rest.iter().take_while(|it| it.is_word() && !it.is("but")).count() + 1 >= rest.len()
        }
        [open, dates @ .., close] if open.is("(") && !open.is_glued && close.is(")") => {
            dates.iter().all(|it| it.is_numeral() || it.is("-"))
        }
        _ => false,
    };
    // A question that names both offers them as choices.
    let is_asked = stands_in(question);
    let is_setting = aside.iter().all(|it| it.is(", ( )") || it.is_capitalised() && is_asked(it))
        && !name.iter().all(&is_asked);
    if is_aside || is_setting { name } else { tokens }
}

/// Tells whether a token stands in `question`, in any letter case.
fn stands_in(question: &str) -> impl Fn(&Token<'_>) -> bool {
    let question = plain(question);
    let words: HashSet<_> =
        tokens::tokens(&question).iter().map(|it| it.text.to_lowercase()).collect();
    move |token| words.contains(&token.text.to_lowercase())
}

/// Whether `tokens` work a value out, as `x = √12 = 2√3` does and the equation `x + y = 2√3` does not.
fn is_calculation(tokens: Tokens<'_>) -> bool {
    let is_named = is_at(tokens, 1, "=");
    let is_chain = tokens.iter().filter(|it| it.is("=")).count() > 1;
    if is_named { is_chain } else { !words::has_variable(before_first(tokens, "=")) }
}

/// The mathematics that `tokens` end with, after their last word of English.
fn last_formula(tokens: Tokens<'_>) -> Result<Tokens<'_>, NoAnswer> {
    let (value, _) = split_unit(tokens);
    let is_prose = |at: &usize| {
        let token = &value[*at];
        let is_spaced = value.get(at + 1).is_some_and(|next| !next.is_glued);
        is_english(value, *at) && !token.is("and or am pm")
            || token.is("\n →")
            || token.is(". :") && token.is_glued && is_spaced
    };
    let start = (0..value.len()).rfind(is_prose).map_or(0, |at| at + 1);
    if words::denies(&tokens[..start]) {
        return Err(NoAnswer::Denied);
    }
    let formula = &tokens[start + usize::from(is_at(tokens, start, ","))..];
    if formula.is_empty() { Err(NoAnswer::Absent) } else { Ok(formula) }
}

fn last_sentence(tokens: Tokens<'_>) -> Tokens<'_> {
    let ends_sentence = |at: &usize| {
        let follows_initial = *at > 0 && tokens[at - 1].is_letter();
        let is_spaced = tokens.get(at + 1).is_some_and(|it| !it.is_glued);
        tokens[*at].is("\n") || tokens[*at].is(". ! ?") && is_spaced && !follows_initial
    };
    &tokens[(0..tokens.len()).rfind(ends_sentence).map_or(0, |at| at + 1)..]
}

/// Without last sentences that say more about a name, such as "It was founded in 1535".
fn without_remarks(tokens: Tokens<'_>) -> Tokens<'_> {
    let mut rest = tokens;
    loop {
        let sentence = last_sentence(rest);
        let predicate = trimmed(sentence.rsplit(|it| it.is(COPULAS)).next().unwrap_or_default());
        // "It is in fact Lima" names another, and "It is found in Peru" does not.
        let renames = predicate.len() < sentence.len()
            && predicate.last().is_some_and(Token::is_capitalised)
            && !predicate
                .iter()
                .rfind(|it| !it.is_capitalised())
                .is_some_and(|it| it.is("at by from in on the"));
        let is_remark = is_at(sentence, 0, "he she it they his her its their")
            && !renames
            && predicate.len() > 2
            && (predicate.len() == sentence.len() || !predicate[0].is_capitalised())
            && !sentence
                .iter()
                .any(|it| it.is(NEGATIONS) || words::hedges(it) || it.is("wrong actually"));
        if !is_remark {
            let ends_with_name = rest.last().is_some_and(Token::is_capitalised);
            return if ends_with_name { rest } else { tokens };
        }
        rest = trimmed(&rest[..rest.len() - sentence.len()]);
    }
}

/// The `Lima` of "Lima lies on the Rímac", where all that follows it repeats the question.
fn new_subject<'a>(sentence: Tokens<'a>, question: &str) -> Option<Tokens<'a>> {
    let is_asked = stands_in(question);
    let is_repeat = |it: &&Token<'_>| {
        (it.is_word() || it.is_numeral())
            && (is_asked(it) || it.is(GRAMMAR))
            && !it.is(NEGATIONS)
            && !words::hedges(it)
    };
    let (subject, rest) =
        sentence.split_at(sentence.len() - sentence.iter().rev().take_while(is_repeat).count());
    let is_clause = rest.iter().filter(|it| is_asked(it)).count() > 2
        && rest.first().is_some_and(|it| !it.is_capitalised());
    (is_clause && !subject.is_empty() && !has_any(subject, COPULAS)).then_some(subject)
}

/// The `Lima` of a last sentence such as "The capital is Lima".
fn conclusion<'a>(tokens: Tokens<'a>, question: &str) -> Result<Tokens<'a>, NoAnswer> {
    let tokens = without_remarks(tokens);
    let sentence = last_sentence(tokens);
    if let Some(subject) = new_subject(sentence, question) {
        return Ok(subject);
    }
    let Some(verb) = sentence.iter().rposition(|it| it.is(COPULAS)) else {
        // A last line by itself may as well be the last of a list.
        return if sentence.len() == tokens.len() { Ok(tokens) } else { Err(NoAnswer::Absent) };
    };
    let subject = &sentence[..verb];
    let complement = &sentence[verb + 1..];
    if words::denies(subject) || is_at(complement, 0, "not") {
        return Err(NoAnswer::Denied);
    }
    if has_any(subject, ALTERNATIVES) {
        return Err(NoAnswer::Several);
    }
    Ok(complement)
}

/// Without the quotes, the article and the full stop around it.
pub(super) fn trimmed(mut tokens: Tokens<'_>) -> Tokens<'_> {
    loop {
        tokens = match tokens {
            [first, rest @ ..] if first.is("\n \" * :") => rest,
            [rest @ .., last] if last.is("\n \" * . ,") => rest,
            [.., word, last]
                if last.is("!") && (word.is_word() && !word.is_letter() || word.is("* \"")) =>
            {
                &tokens[..tokens.len() - 1]
            }
            [open, rest @ .., close] if open.is("'") && close.is("'") => rest,
            [article, word, ..]
                if article.is("the a an") && word.is_word() && word.text.len() > 2 =>
            {
                &tokens[1..]
            }
            _ => return tokens,
        };
    }
}

/// Parts `x = 5`, `f(x) = 2x` or `x ∈ [1, 2]` into the name and its value.
pub(super) fn split_name(tokens: Tokens<'_>) -> (Option<String>, Tokens<'_>) {
    let is_name = |it: &Token<'_>| it.is_word() || it.kind == TokenKind::Command;
    let are_names = |list: Tokens<'_>| list.iter().all(|it| is_name(it) || it.is(","));
    let Some(at) = tokens.iter().position(|it| it.is("= ∈")) else { return (None, tokens) };
    let name = &tokens[..at];
    let value = &tokens[at + 1..];
    let is_named = match name {
        [only] => is_name(only),
        [letter, bar, _] if bar.is("_") => is_name(letter),
        [open, list @ .., close] if open.is("(") => close.is(")") && are_names(list),
        [letter, open, list @ .., close] => {
            letter.is_letter() && open.is("(") && close.is(")") && are_names(list)
        }
        _ => false,
    };
    if is_named && !has_any(value, "=") {
        (Some(name.iter().map(|it| it.text.to_lowercase()).collect()), value)
    } else {
        (None, tokens)
    }
}

/// Writes the roots `x = 1 or x = 2` as `x = 1, 2`.
fn with_one_name<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut kept = Vec::new();
    let mut rest = tokens;
    while let [first, after @ ..] = rest {
        let is_repeat = first.is(", and or")
            && is_at(tokens, 1, "=")
            && matches!(after, [name, sign, ..] if name.text == tokens[0].text && sign.is("="));
        kept.push(if is_repeat { COMMA } else { first.clone() });
        rest = if is_repeat { &after[2..] } else { after };
    }
    kept
}

/// Parts `2√3 cm` into the value and a known unit.
fn split_unit(tokens: Tokens<'_>) -> (Tokens<'_>, Unit) {
    const MAX_UNIT_TOKENS: usize = 8;
    let starts = tokens.len().saturating_sub(MAX_UNIT_TOKENS).max(1)..tokens.len();
    let follows_value = |&at: &usize| tokens[at - 1].is_numeral() || tokens[at - 1].is(") π");
    let split = starts.filter(follows_value).filter(|&at| !tokens[at].is("/")).find_map(|at| {
        let (unit, end) = Unit::read(tokens, at);
        (end == tokens.len() && unit.nouns.is_empty()).then(|| (&tokens[..at], unit))
    });
    split.unwrap_or((tokens, Unit::default()))
}

/// An entry that is a number counts by its value, so that `(1/2, 3)` is `(0.5, 3)`.
fn push_entries(atoms: &mut Vec<Atom>, tokens: Tokens<'_>) {
    let tokens = with_factors_on_top(&without_decoration(tokens));
    for run in tokens.split_inclusive(|it| it.is(STRUCTURE)) {
        let (entry, end) = run.split_at(run.len() - usize::from(run[run.len() - 1].is(STRUCTURE)));
        match Quantity::whole(entry).filter(|it| !it.is_percentage && it.unit == Unit::default()) {
            Some(quantity) => atoms.push(Atom::Number(quantity.number)),
            None => entry.iter().for_each(|token| push_token(atoms, token)),
        }
        end.iter().for_each(|token| push_token(atoms, token));
    }
}

/// Writes `2/3 π` as `2π/3`, and `1/3 √2` as `√2/3`.
fn with_factors_on_top<'a>(mut tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut moved: Vec<Token<'a>> = Vec::new();
    while let [first, rest @ ..] = tokens {
        tokens = rest;
        let starts_term = moved.last().is_none_or(|it| it.is("+ -") || it.is(STRUCTURE));
        let factor_length = match rest {
            [bar, under, ..] if !bar.is("/") || !under.is_numeral() => 0,
            [_, _, root, radicand, ..] if root.is("√") && radicand.is_numeral() => 2,
            [_, _, factor, ..] if factor.is("π pi") || factor.is_letter() => 1,
            _ => 0,
        };
        let ends_term = rest
            .get(2 + factor_length)
            .is_none_or(|it| it.is("+ -") || it.is(STRUCTURE) && !it.is("("));
        if first.is_numeral() && factor_length > 0 && starts_term && ends_term {
            moved.extend((first.text != "1").then(|| first.clone()));
            moved.extend_from_slice(&rest[2..2 + factor_length]);
            moved.extend_from_slice(&rest[..2]);
            tokens = &rest[2 + factor_length..];
        } else {
            moved.push(first.clone());
        }
    }
    moved
}

/// Drops what changes no meaning: the `*` of `2*x`, the brackets of `√(3)`, the dots of `D.C.`.
fn without_decoration<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut kept: Vec<Token<'a>> = Vec::new();
    let mut at = 0;
    while let Some(token) = tokens.get(at) {
        let before = kept.last();
        let next = tokens.get(at + 1);
        let is_between_words = before.is_some_and(|it| it.is_word() && !it.is_letter())
            && next.is_some_and(|it| it.is_word() && it.text.len() > 2);
        let is_operand = before.is_some_and(|it| it.is("^ _ / √") || words::is_symbol(it));
        if token.is("(") && is_operand && is_at(tokens, at + 2, ")") {
            kept.push(tokens[at + 1].clone());
            at += 2;
        } else if token.is("and") {
            if !before.is_some_and(|it| it.is(",")) {
                kept.push(COMMA);
            }
        } else {
            let is_decoration = token.is("\n $")
                || token.is("*") && !next.is_some_and(|it| it.is_numeral() || it.is("- +"))
                || token.is("+") && before.is_none_or(|it| it.is(", ( [ ="))
                || token.is("_")
                    && before.is_some_and(Token::is_word)
                    && next.is_some_and(Token::is_numeral)
                || token.is(".") && before.is_some_and(Token::is_word)
                || token.is("-") && token.is_glued && is_between_words;
            kept.extend((!is_decoration).then(|| token.clone()));
        }
        at += 1;
    }
    kept
}

fn push_token(atoms: &mut Vec<Atom>, token: &Token<'_>) {
    if let Some(number) = token.number() {
        return atoms.push(Atom::Number(number.clone()));
    }
    let text = token.text.trim_start_matches('\\');
    let mut names = SYMBOLS.split(' ').filter_map(|it| it.split_once('='));
    let (_, text) = names.find(|(name, _)| name.eq_ignore_ascii_case(text)).unwrap_or(("", text));
    atoms.extend(text.chars().flat_map(char::to_lowercase).map(without_accent).map(Atom::Letter));
}

fn without_accent(letter: char) -> char {
    let forms = ACCENTS.split(' ').find(|forms| !letter.is_ascii() && forms.contains(letter));
    forms.and_then(|it| it.chars().next()).unwrap_or(letter)
}
