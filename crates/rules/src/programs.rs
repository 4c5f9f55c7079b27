//! Rules for programs: a name, its first operands, and options that must be present.
//!
//! These rules stop mistakes. They are no boundary, because a program can be copied, or do the same work by itself.
//!
//! Only a program knows which of its options take a value. Where that is not known here, a word that follows an option
//! may be its value or an operand, and a rule matches if either reading fits.

use serde::{Deserialize, Serialize};

/// A longer word after one dash is an option of its own, as in `find -delete`, and not a group of letters.
const MAX_GROUP: usize = 4;
/// The options that git takes before its subcommand, and that have a value in the next word.
const GIT_OPTIONS_WITH_VALUE: [&str; 7] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
/// The subcommands of git for which `-m` gives a message.
const GIT_COMMANDS_WITH_MESSAGE: [&str; 5] = ["commit", "merge", "notes", "stash", "tag"];
/// A program, one of its options, and an option that this stands for. One may stand for several.
const SYNONYMS: [(&str, &str, &str); 7] = [
    ("rm", "-R", "-r"),
    ("rm", "--recursive", "-r"),
    ("rm", "--force", "-f"),
    ("git", "--force", "-f"),
    ("git", "--delete", "-d"),
    ("git", "-D", "-d"),
    ("git", "-D", "-f"),
];
/// These programs take the start of a long option for the whole of it.
const PROGRAMS_WITH_ABBREVIATIONS: [&str; 2] = ["git", "rm"];

/// The `programs` section of a policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProgramRules {
    pub deny: Vec<ProgramRule>,
    pub ask: Vec<ProgramRule>,
}

/// One entry of `programs.deny` or `programs.ask`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramRule {
    /// The entry as it was written.
    pub text: String,
    pub name: String,
    operands: Vec<String>,
    options: Vec<String>,
    pub reason: Option<String>,
}

/// What the rules say about starting a program, where they say anything.
#[derive(Clone, Copy, Debug)]
pub enum ProgramDecision<'a> {
    Deny(&'a ProgramRule),
    Ask(&'a ProgramRule),
}

/// A program's arguments, sorted.
#[derive(Default)]
struct Words<'a> {
    /// Each with whether it may be the value of the option before it instead.
    operands: Vec<(&'a str, bool)>,
    options: Vec<&'a str>,
}

impl ProgramRules {
    pub fn is_empty(&self) -> bool {
        self.deny.is_empty() && self.ask.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &ProgramRule> {
        self.deny.iter().chain(&self.ask)
    }

    /// Decides about a program that goes by all of `names`. `arguments` come after the name. A deny wins.
    pub fn decide(&self, names: &[&str], arguments: &[String]) -> Option<ProgramDecision<'_>> {
        let matches = |rule: &&ProgramRule| names.iter().any(|name| rule.matches(name, arguments));
        let denied = self.deny.iter().find(matches).map(ProgramDecision::Deny);
        denied.or_else(|| self.ask.iter().find(matches).map(ProgramDecision::Ask))
    }
}

impl ProgramDecision<'_> {
    /// The rule, in words for a model or a person.
    pub fn reason(self) -> String {
        let (key, rule) = match self {
            Self::Deny(rule) => ("programs.deny", rule),
            Self::Ask(rule) => ("programs.ask", rule),
        };
        let source = format!("{key} {:?}", rule.text);
        rule.reason.as_ref().map_or(source.clone(), |reason| format!("{reason} ({source})"))
    }
}

impl ProgramRule {
    /// Reads an entry such as `git reset --hard`. The error says what was expected.
    pub fn parse(text: &str, reason: Option<&str>) -> Result<Self, &'static str> {
        let mut words = text.split_whitespace();
        let name = words.next().filter(|name| !name.starts_with('-')).ok_or("expected a program's name first")?;
        if name.contains('/') {
            return Err("expected a program's name without its folder");
        }
        if text.contains(['*', '"', '\'', '|', ';', '&', '\0']) {
            return Err(
                "expected plain words: there are no wildcards, quotes or operators, and any further words match",
            );
        }
        let (options, operands): (Vec<&str>, Vec<&str>) = words.partition(|word| is_option(word));
        let options = options.into_iter().flat_map(|option| match letters_of_group(option) {
            Some(letters) => letters.chars().map(|letter| format!("-{letter}")).collect(),
            None => vec![option.to_owned()],
        });
        Ok(Self {
            text: text.to_owned(),
            name: name.to_owned(),
            operands: operands.into_iter().map(String::from).collect(),
            options: options.flat_map(|option| meanings(name, &option)).collect(),
            reason: reason.map(String::from),
        })
    }

    /// Whether a program of this name could match, whatever its arguments. Git's subcommands have names of their own.
    pub fn concerns(&self, name: &str) -> bool {
        name == self.name || self.is_subcommand_named(name)
    }

    fn is_subcommand_named(&self, name: &str) -> bool {
        let subcommand = name.strip_prefix("git-").filter(|_| self.name == "git");
        subcommand.is_some_and(|subcommand| self.operands.first().is_some_and(|first| first == subcommand))
    }

    fn matches(&self, name: &str, arguments: &[String]) -> bool {
        if !self.concerns(name) {
            return false;
        }
        let subcommand = self.operands.first().filter(|_| name != self.name);
        let words = Words::of(&self.name, subcommand.into_iter().chain(arguments).map(String::as_str));
        words.start_with(&self.operands) && self.options.iter().all(|option| words.have(&self.name, option))
    }
}

impl<'a> Words<'a> {
    fn of(program: &str, mut arguments: impl Iterator<Item = &'a str>) -> Self {
        let mut words = Self::default();
        let mut may_be_value = false;
        while let Some(word) = arguments.next() {
            if word == "--" {
                words.operands.extend(arguments.by_ref().map(|word| (word, false)));
            } else if !is_option(word) {
                // `cargo +nightly` and the like come before the subcommand.
                words.operands.push((word, std::mem::take(&mut may_be_value) || word.starts_with('+')));
            } else if program == "git" {
                let (option, takes_next) = read_git_option(word, words.operands.first().map(|(first, _)| *first));
                words.options.push(option);
                may_be_value = !takes_next && !words.operands.is_empty();
                let _value = takes_next.then(|| arguments.next());
            } else {
                words.options.push(word);
                may_be_value = !word.contains('=');
            }
        }
        words
    }

    fn start_with(&self, wanted: &[String]) -> bool {
        // `reached[n]` is whether some reading of the words so far has exactly the first `n` wanted operands.
        let mut reached = vec![false; wanted.len() + 1];
        reached[0] = true;
        for &(word, may_be_value) in &self.operands {
            if reached[wanted.len()] {
                break;
            }
            for n in (0..=wanted.len()).rev() {
                reached[n] = reached[n] && may_be_value || n > 0 && reached[n - 1] && wanted[n - 1] == word;
            }
        }
        reached[wanted.len()]
    }

    fn have(&self, program: &str, wanted: &str) -> bool {
        self.options.iter().any(|&word| {
            let name = word.split_once('=').map_or(word, |(name, _)| name);
            let group = word.strip_prefix('-').filter(|rest| !rest.starts_with('-')).unwrap_or_default();
            let mut letters = group.chars().take_while(char::is_ascii_alphanumeric).map(|letter| format!("-{letter}"));
            let means_wanted = |option: &str| meanings(program, option).iter().any(|meaning| meaning == wanted);
            let spellings = SYNONYMS.iter().map(|(_, spelling, _)| *spelling).chain([wanted]);
            word == wanted
                || means_wanted(name)
                || letters.any(|option| means_wanted(&option))
                || spellings.filter(|whole| abbreviates(program, name, whole)).any(means_wanted)
        })
    }
}

/// The option without any message that is attached to it, and whether the next word is its value.
fn read_git_option<'a>(word: &'a str, subcommand: Option<&str>) -> (&'a str, bool) {
    match subcommand {
        None => (word, GIT_OPTIONS_WITH_VALUE.contains(&word)),
        Some(name) if !GIT_COMMANDS_WITH_MESSAGE.contains(&name) => (word, false),
        Some(_) if word.starts_with("--") => (word, word == "--message"),
        Some(_) => word.find('m').map_or((word, false), |at| (&word[..=at], at + 1 == word.len())),
    }
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

fn letters_of_group(option: &str) -> Option<&str> {
    let letters = option.strip_prefix('-')?;
    let is_new_letter = |(at, letter): (usize, char)| letter.is_ascii_alphabetic() && !letters[..at].contains(letter);
    (letters.len() <= MAX_GROUP && letters.char_indices().all(is_new_letter)).then_some(letters)
}

/// The usual spellings of what `option` does.
fn meanings(program: &str, option: &str) -> Vec<String> {
    let listed = SYNONYMS.iter().filter(|(name, spelling, _)| (*name, *spelling) == (program, option));
    let meanings: Vec<String> = listed.map(|(.., meaning)| (*meaning).to_owned()).collect();
    if meanings.is_empty() { vec![option.to_owned()] } else { meanings }
}

/// `--force` is an option of its own, and so no abbreviation of `--force-with-lease`.
fn abbreviates(program: &str, start: &str, whole: &str) -> bool {
    let is_own_option = meanings(program, start) != [start];
    PROGRAMS_WITH_ABBREVIATIONS.contains(&program)
        && start.starts_with("--")
        && whole.starts_with(start)
        && !is_own_option
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `line`, an underscore is a space within one word.
    fn matches(rule: &str, line: &str) -> bool {
        let words: Vec<String> = line.split(' ').map(|word| word.replace('_', " ")).collect();
        ProgramRule::parse(rule, None).unwrap().matches(&words[0], &words[1..])
    }

    #[track_caller]
    fn expect(rule: &str, matching: &[&str], others: &[&str]) {
        matching.iter().for_each(|line| assert!(matches(rule, line), "{rule} should match {line}"));
        others.iter().for_each(|line| assert!(!matches(rule, line), "{rule} should not match {line}"));
    }

    #[test]
    fn the_first_operands_match_past_options_and_their_values() {
        expect(
            "git push",
            &["git push", "git -C x push -f", "git -c a=b --no-pager push up", "git --git-dir=x push", "git-push up"],
            &["git", "git pull", "git stash push", "git -C push log", "git --no-pager log push", "gitk push"],
        );
        expect(
            "npm publish",
            &["npm -w a publish", "npm --silent publish"],
            &["npm run publish", "npm -w=a x publish"],
        );
        expect("cargo publish", &["cargo +nightly publish"], &["cargo build publish"]);
        expect("gh pr merge", &["gh pr -R a/b merge 1"], &["gh pr view merge", "gh merge pr", "gh pr"]);
        expect("sudo", &["sudo", "sudo -u x ls"], &["sudoku"]);
    }

    #[test]
    fn options_match_in_any_order_grouping_or_usual_spelling() {
        expect(
            "rm -rf",
            &["rm -f -r x", "rm x -fr", "rm -vRf x", "rm --recursive --force x"],
            &["rm -r x", "rm -f -- -r", "rm --force x", "rm rf"],
        );
        expect("git reset --hard", &["git reset -q HEAD --hard"], &["git reset --soft", "git reset -- --hard"]);
        expect("git push --force", &["git push -uf"], &["git push --force-with-lease"]);
        expect("find -delete", &["find . -delete"], &["find . -depth -ls"]);
        expect("helm --set", &["helm --set=a"], &["helm --set-file"]);
    }

    #[test]
    fn git_and_rm_take_abbreviations_and_other_words_for_one_option() {
        expect("rm -rf", &["rm --rec --for x", "rm --r -f x"], &["rm --rec x"]);
        expect("git reset --hard", &["git reset --har"], &["git reset --help"]);
        expect("git branch -D", &["git branch --delete --force x", "git branch -df x"], &["git branch -d x"]);
        expect("git branch -d", &["git branch -D x", "git branch --del x"], &["git branch -f x"]);
        expect("git push --force-with-lease", &["git push --force-with"], &["git push --force"]);
        expect("helm --set", &[], &["helm --se"]);
    }

    #[test]
    fn a_commit_message_matches_nothing() {
        expect("git push", &[], &["git commit -m push", "git --no-pager commit -am git_push"]);
        expect(
            "git commit -n",
            &["git commit -nm text", "git commit -m text -n"],
            &["git commit -m -n", "git commit -am -new_item", "git commit -mnew", "git commit --message -n"],
        );
    }

    #[test]
    fn a_deny_wins_and_a_bad_entry_is_refused() {
        let rule = |text| ProgramRule::parse(text, Some("why")).unwrap();
        let rules = ProgramRules { deny: vec![rule("git push -f")], ask: vec![rule("git push")] };
        let reason = |option: &str| rules.decide(&["g", "git"], &["push".into(), option.into()]).unwrap().reason();
        assert_eq!(reason("-f"), "why (programs.deny \"git push -f\")");
        assert_eq!(reason("-u"), "why (programs.ask \"git push\")");
        for text in ["", " ", "-rf", "/bin/rm", "git push *", "curl | sh"] {
            assert!(ProgramRule::parse(text, None).is_err(), "{text}");
        }
    }
}
