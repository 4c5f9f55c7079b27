//! Finds the secrets in a tool's settings, and takes them out of URLs.

/// Parts of the names of the keys and variables that hold a secret, in lower case.
const SECRET_NAMES: [&str; 9] =
    ["token", "passw", "passphrase", "secret", "_auth", "authident", "extraheader", "apikey", "api_key"];
/// Some registries take a token as a part of the path. Names that people choose are shorter, or have no digits.
const MIN_TOKEN_LENGTH: usize = 16;
/// Stands where a token was. Dropping the whole URL would send the tool to the public registry for private names.
pub const REDACTED: &str = "redacted";

/// Whether a key or a variable of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|part| name.contains(part)) || ["pass", "_pat"].iter().any(|end| name.trim().ends_with(end))
}

/// Whether a settings file has a secret anywhere, comments included. It may be INI, TOML, YAML or git's format.
pub fn holds_secret(text: &str) -> bool {
    let names_one = |line: &str| {
        let keys =
            line.split([',', '{', ';']).filter_map(|pair| pair.split_once('=').or_else(|| pair.split_once(": ")));
        keys.map(|(key, _)| key)
            .chain(line.split_once(" \"").map(|(key, _)| key).filter(|key| !key.contains('=')))
            .any(|key| is_secret_name(key) || is_bundler_login(key))
    };
    text.lines().any(names_one) || text.split(ends_url).any(is_bare_login) || without_secrets(text) != text
}

/// Bundler keeps a login under the name of its host, with two underscores for each dot.
fn is_bundler_login(key: &str) -> bool {
    let section = key.strip_prefix("BUNDLE_").and_then(|rest| rest.split_once("__")).map(|(section, _)| section);
    section.is_some_and(|section| !["BUILD", "GEM", "LOCAL", "MIRROR"].contains(&section))
}

/// `user:password@host`, as a proxy may be given.
fn is_bare_login(word: &str) -> bool {
    let password = word.rsplit_once('@').and_then(|(login, _)| login.split_once(':')).map(|(_, password)| password);
    password.is_some_and(|password| !password.is_empty() && !password.starts_with('/') && !password.contains('@'))
}

/// `text` with each URL in it stripped of its user, password and query, and of what looks like a token in its path.
pub fn without_secrets(text: &str) -> String {
    let mut stripped = String::with_capacity(text.len());
    for word in text.split_inclusive(char::is_whitespace) {
        let mut rest = word;
        while let Some((scheme, after)) = rest.split_once("://") {
            // A password may hold any character, so the login runs to the last `@` before the next URL of a list.
            let (this_url, _) = after.split_at(after.find("://").unwrap_or(after.len()));
            let login_length = login_length(scheme, this_url);
            let end = after[login_length..].find(ends_url).map_or(after.len(), |at| login_length + at);
            stripped.extend([scheme, "://", &public_part(&after[login_length..end])]);
            rest = &after[end..];
        }
        stripped.push_str(rest);
    }
    stripped
}

fn ends_url(each: char) -> bool {
    each.is_whitespace() || "\"'<>,|".contains(each)
}

/// How much of the text after `://` is a login, with its `@`.
fn login_length(scheme: &str, url: &str) -> usize {
    // An `@` at the start of a name in the path is npm's scope.
    let at_signs = url.rmatch_indices('@').map(|(at, _)| at);
    let Some(at) = at_signs.into_iter().find(|at| !url[..*at].ends_with('/')) else { return 0 };
    let is_account_name = scheme.ends_with("ssh") && !url[..at].contains(':');
    if is_account_name || scheme.ends_with("file") { 0 } else { at + 1 }
}

fn public_part(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or(url);
    let has_host = !url.starts_with('/');
    let mut names: Vec<&str> = url.split('/').collect();
    for index in (1..names.len()).filter(|_| has_host) {
        // A UUID is usually a project's public id.
        let is_announced = ["auth", "token"].contains(&names[index - 1]);
        let is_token = if is_uuid(names[index]) { is_announced } else { looks_like_token(names[index]) };
        if is_token {
            names[index] = REDACTED;
        }
    }
    names.join("/")
}

fn is_uuid(name: &str) -> bool {
    name.split('-').map(str::len).eq([8, 4, 4, 4, 12])
}

fn looks_like_token(name: &str) -> bool {
    let has_mixed_run = name.split(['-', '_', '.']).any(|run| {
        let has = |is_kind: fn(&u8) -> bool| run.as_bytes().iter().any(is_kind);
        run.len() >= MIN_TOKEN_LENGTH && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
    });
    // Random text changes between small letters, capitals and digits far more often than words do.
    let kind = |byte: u8| byte.is_ascii_alphanumeric().then(|| (byte.is_ascii_digit(), byte.is_ascii_uppercase()));
    let is_change = |pair: &&[u8]| kind(pair[0]).zip(kind(pair[1])).is_some_and(|(one, other)| one != other);
    has_mixed_run
        || name.len() >= MIN_TOKEN_LENGTH && 5 * name.as_bytes().windows(2).filter(is_change).count() >= 2 * name.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_secrets_and_keeps_the_rest() {
        for (given, expected) in [
            ("https://me:SECRET@host.test:8443/simple/", "https://host.test:8443/simple/"),
            ("https://SECRET@host.test", "https://host.test"),
            ("https://me@corp.test:SE/C,R'E?T@host.test/a", "https://host.test/a"),
            ("sparse+https://host.test/index/?key=SECRET", "sparse+https://host.test/index/"),
            ("https://host.test/a1B2c3D4e5F6g7H8/team/", "https://host.test/redacted/team/"),
            ("https://host.test/x8Kd-92LmQp-Zr7Tq4-abc/", "https://host.test/redacted/"),
            ("https://host.test/qWeRTyuIoPaSdfGHjkLzXc", "https://host.test/redacted"),
            ("https://host.test/auth/0a1b2c3d-1111-2222-3333-444455556666/", "https://host.test/auth/redacted/"),
            ("https://a:SECRET@one.test,https://b:SECRET@two.test|direct", "https://one.test,https://two.test|direct"),
            ("https://a:SECRET@one.test\n  http://b:SECRET@two.test", "https://one.test\n  http://two.test"),
            ("ssh://git:SECRET@host.test/a", "ssh://host.test/a"),
        ] {
            assert_eq!(without_secrets(given), expected);
        }
        for public in [
            "ssh://git@host.test/index.git",
            "https://host.test/npm/@team/",
            "https://host.test/_packaging/0a1b2c3d-1111-2222-3333-444455556666/npm/",
            "file:///srv/a1B2c3D4e5F6g7H8/wheels",
            "https://host.test/InternalPackagesMirror/team-python3-v2-releases/",
            "me@example.test",
        ] {
            assert_eq!(without_secrets(public), public);
        }
    }

    #[test]
    fn a_secret_is_found_in_each_format() {
        for text in [
            "[registry]\ntoken = \"x\"",
            "registries = { own = { index = \"a\", token = \"x\" } }",
            "  npmAuthToken: x",
            "\"//host.test/:_authToken\" \"x\"",
            "# index-url = https://me:x@host.test",
            "helper = \"!f() { echo username=me; echo password=x; }; f\"",
            "BUNDLE_GEMS__EXAMPLE__TEST: \"me:x\"",
            "proxy = me:x@proxy.test:3128",
            "[sendemail]\nsmtpPass = x",
        ] {
            assert!(holds_secret(text), "{text}");
        }
        assert!(!holds_secret("global-credential-providers = [\"cargo:token\"]\nindex = \"https://host.test/\""));
        assert!(!holds_secret("BUNDLE_BUILD__PG: \"-x\"\nurl = git@host.test:a/b\nurl = ssh://git@host.test/a"));
    }
}
