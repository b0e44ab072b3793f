use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::*;

const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");
/// Of the C headers' own macros, which are no variables.
const MACRO_PREFIX: &str = "XLANE_SHMEM";

fn read<T>(variable: &Variable<T>, value: &str) -> Result<Option<T>> {
    variable.interpret(Some(value.into()))
}

fn warnings(environment: &str, allowed: &str) -> Vec<String> {
    let pairs = environment.split_whitespace().map(|it| it.split_once('=').unwrap_or((it, "1")));
    let strays = strays::among(pairs.map(|(name, value)| (name.into(), value.into())), allowed);
    strays.iter().map(Stray::to_string).collect()
}

#[test]
fn the_manual_has_each_variable_once_with_its_values_and_no_other() {
    let page = fs::read_to_string(format!("{DOCS}/settings.md")).unwrap().replace('`', "");
    let rows = page.lines().filter_map(|row| Some((row.split('|').nth(1)?.trim(), row)));
    let mut rows = Vec::from_iter(rows.filter(|(variable, _)| variable.starts_with("XLANE_")));
    for Variable { name, allowed, .. } in ALL {
        let place = rows.iter().position(|(variable, _)| variable == name);
        let (_, row) = rows.remove(place.unwrap_or_else(|| panic!("{name} is not in the table")));
        assert!(row.to_lowercase().contains(&allowed.to_lowercase()), "{row} lacks {allowed:?}");
    }
    assert_eq!(rows, [], "these are in the table, and not in the code");
}

#[test]
fn the_other_pages_name_no_variable_that_is_unknown() {
    let pages = fs::read_dir(DOCS).unwrap().map(|entry| entry.unwrap().path());
    let is_other = |page: &PathBuf| {
        page.extension().is_some_and(|it| it == "md") && !page.ends_with("settings.md")
    };
    for page in pages.filter(is_other) {
        let text = fs::read_to_string(&page).unwrap();
        let words = text.split(|it: char| !it.is_ascii_uppercase() && it != '_');
        let names = Vec::from_iter(words.filter(|word| !word.ends_with('_')));
        let unknown = warnings(&names.join(" "), MACRO_PREFIX);
        assert_eq!(unknown, [""; 0], "in {}", page.display());
    }
}

#[test]
fn a_number_is_taken_up_to_the_bounds_that_its_error_names() {
    let bounded = ALL.iter().filter_map(|variable| {
        let (least, most) = variable.allowed.split_once(" from ")?.1.split_once(" to ")?;
        Some((variable, least.parse::<i64>().unwrap(), most.parse::<i64>().unwrap()))
    });
    assert_eq!(bounded.clone().count(), 5);
    for (variable, least, most) in bounded {
        let takes = |number: i64| read(variable, &number.to_string()).is_ok();
        let taken = [least - 1, least, most, most + 1].map(takes);
        assert_eq!(taken, [false, true, true, false], "{}", variable.name);
    }
}

#[test]
fn a_bad_value_is_named_with_what_is_allowed() {
    let error = read(&TRANSPORT, "rdma").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(
        error.to_string(),
        r#"XLANE_TRANSPORT is "rdma"; set it to auto, shm, tcp, ucx or hixl, or unset it"#
    );
    assert_eq!(read(&TRANSPORT, "TCP\n"), Ok(Some("tcp")));
    assert_eq!(read(&PEER_TIMEOUT, "100ms"), Ok(Some(SHORTEST_PEER_TIMEOUT)));
    for value in ["99ms", "30", "-1s", "99999999999999999999y"] {
        assert!(read(&PEER_TIMEOUT, value).is_err(), "{value}");
    }
    assert!(read(&HEAP_TIMEOUT, "0s").is_err());
}

#[test]
fn a_switch_that_is_not_understood_is_never_taken_for_off() {
    let read = |value| read(&TLS, value).ok().flatten();
    assert_eq!(["1", "True", "ON"].map(read), [Some(true); 3]);
    assert_eq!(["0", "false", "Off"].map(read), [Some(false); 3]);
    assert_eq!(["2", "ture"].map(read), [None; 2]);
}

#[test]
fn an_empty_value_is_none_unless_it_would_leave_a_process_unguarded() {
    let refusing = ALL.iter().filter(|variable| read(variable, "") != Ok(None));
    assert_eq!(Vec::from_iter(refusing.map(|it| it.name)), ["XLANE_SECRET", "XLANE_TLS"]);
}

#[test]
fn only_a_path_or_a_secret_may_be_other_than_utf_8() {
    let value = || Some(OsStr::from_bytes(b"4\xff").to_owned());
    assert_eq!(UCX_LIBRARY.interpret(value()), Ok(value().map(PathBuf::from)));
    assert_eq!(SECRET.interpret(value()), Ok(value()));
    assert!(THREADS.interpret(value()).unwrap_err().to_string().contains(r#"is "4\xFF""#));
    assert!(HEAP_HOST_NAME.interpret(value()).is_err());
}

#[test]
fn a_mistyped_name_is_met_with_the_likely_ones() {
    for (typed, ending) in [
        ("XLANE_TSL", "did you mean XLANE_TLS?"),
        ("XLANE_SECRETT", "did you mean XLANE_SECRET?"),
        ("xlane_threads", "did you mean XLANE_THREADS?"),
        ("XLANE_LOG_LEVEL", "did you mean XLANE_LOG?"),
        ("XLANE_TIMEOUT", "did you mean XLANE_PEER_TIMEOUT or XLANE_HEAP_TIMEOUT?"),
        ("XLANE_PORT", "did you mean XLANE_HEAP_FIRST_PORT?"),
        ("XLANE_COLOUR", "name it in XLANE_ALLOW_UNKNOWN"),
        ("XLANE_", "name it in XLANE_ALLOW_UNKNOWN"),
    ] {
        let [warning] = &warnings(typed, "")[..] else { panic!("{typed} passed") };
        assert!(warning.starts_with(typed) && warning.ends_with(ending), "{warning}");
    }
}

#[test]
fn what_others_set_is_no_mistake() {
    let environment = "PATH XLANE XLANES XLANE_TLS XLANE_TEST_DEVICE XLANE_MINE XLANE_OURS
        XLANE_SERVICE_HOST XLANE_SERVICE_PORT XLANE_SERVICE_PORT_KV XLANE_PORT=tcp://10.0.0.1:7000
        XLANE_PORT_7000_TCP XLANE_PORT_7000_TCP_ADDR XLANE_PREFILL_PORT_7000_TCP_PORT
        XLANE_HEAP_PORT=tcp://10.0.0.2:7000";
    assert_eq!(warnings(environment, "XLANE_MINE, XLANE_OURS"), [""; 0]);
}
