use super::*;

const TABLE: &str = r#"
capabilities.EXTRA = "More."
typedef.Handle.type = "void *"
enum.Kind = { size = 4, values = { OLD = 1, NEW = 1 }, since.NEW = "9.0.0" }
constants.uint8_t.LIMIT = 200
errors.FAILED = 7
flags.Modes = { type = "uint32_t", values.FAST = 1 }

[record.Pair]
kind = "struct"
size = 16
align = 8
fields = [
  { name = "type", type = "Kind", offset = 0, size = 4 },
  { name = "handle", type = "Handle", offset = 8, size = 8 },
]

[function.act]
group = "all"
library = "libsmall.so"
optional = true
capability = "EXTRA"
returns = "void"
params = [["pair", "const Pair *"], ["mode", "uint32_t", "Modes"]]
"#;

const BINDING: Binding = Binding { table: "abi.toml", folder: "out", owner: "Small" };

fn edited(old: &str, new: &str) -> String {
    assert_eq!(TABLE.matches(old).count(), 1, "`{old}`");
    TABLE.replace(old, new)
}

/// A shell in a folder of its own, which holds the table.
fn scratch() -> (Shell, xshell::TempDir) {
    let sh = Shell::new().unwrap();
    let dir = sh.create_temp_dir().unwrap();
    sh.change_dir(dir.path());
    sh.write_file(BINDING.table, TABLE).unwrap();
    (sh, dir)
}

fn settle(sh: &Shell, mode: Mode) -> Result<(), String> {
    BINDING.generate(sh).and_then(|folder| folder.settle(sh, mode)).map_err(|e| format!("{e:#}"))
}

#[test]
fn c_types_become_rust_types() {
    let table = Table::parse(TABLE).unwrap();
    for (c, rust) in [
        ("const int32_t", "i32"),
        ("const Handle", "Handle"),
        ("int32_t *const", "*mut i32"),
        ("const Pair *", "*const Pair"),
        ("Pair const *", "*const Pair"),
        ("void **", "*mut *mut core::ffi::c_void"),
        ("const char **", "*mut *const core::ffi::c_char"),
        ("uint8_t *const *", "*const *mut u8"),
        ("uint8_t[2][3]", "[[u8; 3]; 2]"),
        ("void (*)(void)", "Option<unsafe extern \"C\" fn()>"),
        ("int (*)(Kind, size_t)", "Option<unsafe extern \"C\" fn(Kind, usize) -> i32>"),
    ] {
        assert_eq!(c_type::rust(&table, c).unwrap(), rust);
    }
    for bad in ["", "*", "void", "long", "Modes", "int[", "int[]", "int[-1]", "int (*)(long)"] {
        assert!(c_type::rust(&table, bad).is_err(), "`{bad}`");
    }
}

#[test]
fn a_bad_table_is_refused_with_the_item_and_the_cause() {
    for (old, new, message) in [
        ("const Pair *", "Pear *", "function `act`: parameter `pair`: unknown type `Pear`"),
        ("const Pair *", "Pair[2]", "function `act`: C passes the array `pair` as a pointer"),
        ("\"Handle\", offset", "\"void\", offset", "record `Pair`: field `handle`: unknown type"),
        ("optional = true", "optinal = true", "unknown field `optinal`"),
        ("returns = \"void\"", "", "missing field `returns`"),
        ("optional = true", "", "an optional function, and no other, names a capability"),
        ("capability = \"EXTRA\"", "", "an optional function, and no other, names a capability"),
        ("= \"EXTRA\"", "= \"OTHER\"", "unknown capability `OTHER`"),
        ("\"More.\"", "\"More.\"\ncapabilities.IDLE = ''", "no function belongs to capability"),
        ("\"Modes\"]", "\"Moods\"]", "unknown flags `Moods`"),
        (", \"Modes\"]", "]", "flags `Modes`: no function takes them"),
        ("\"uint32_t\", \"M", "\"uint64_t\", \"M", "`uint64_t`, but `Modes` is `uint32_t`"),
        (", \"const Pair *\"", "", "a parameter is [name, C type]"),
        ("[\"mode\"", "[\"pair\"", "function `act`: `pair` is defined twice"),
        ("errors.FAILED", "errors.LIMIT", "`LIMIT` is defined twice"),
        ("errors.FAILED", "errors.NO-GOOD", "`NO-GOOD` is no C identifier"),
        ("LIMIT = 200", "LIMIT = 256", "`LIMIT` is 256, which `uint8_t` cannot hold"),
        ("constants.uint8_t", "constants.float", "`float` is no integer type"),
        ("FAILED = 7", "FAILED = 0x8000_0000", "which `int` cannot hold"),
        ("OLD = 1", "OLD = 0x1_0000_0000", "enum `Kind`: `OLD` is 4294967296"),
        ("{ size = 4", "{ size = 3", "enum `Kind`: no integer has 3 bytes"),
        ("since.NEW", "since.NEWER", "enum `Kind` has no value `NEWER`"),
        ("align = 8", "align = 0", "no type has size 16 and alignment 0"),
        ("offset = 8", "offset = 12", "record `Pair`: field `handle` ends at byte 20 of 16"),
        ("offset = 8", "offset = 2", "field `handle` overlaps another"),
        ("\"struct\"", "\"union\"", "field `handle` does not start at 0"),
    ] {
        let generated = Table::parse(&edited(old, new)).and_then(|t| rust::module(&t, "Small"));
        let error = format!("{:#}", generated.expect_err(new));
        assert!(error.contains(message), "`{new}` gave: {error}");
    }
}

#[test]
fn a_layout_that_c_would_not_give_does_not_compile() {
    let (sh, _dir) = scratch();
    let compile = |text: &str| {
        let mut table = Table::parse(text).unwrap();
        table.flags.clear(); // They would need a crate.
        table.functions.clear();
        let files = rust::module(&table, "Small").unwrap();
        let (_, types) = files.iter().find(|(name, _)| *name == "types.rs").unwrap();
        let rustc = cmd!(sh, "rustc --edition=2024 --crate-type=lib --emit=metadata -");
        let output = rustc.stdin(types).ignore_status().output().unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert!(compile(TABLE).0);
    for (old, new, assertion) in [
        ("offset = 8", "offset = 4", "offset_of!(Pair, handle) == 4"),
        ("size = 16", "size = 24", "size_of::<Pair>() == 24"),
        ("align = 8", "align = 4", "align_of::<Pair>() == 4"),
        ("offset = 0, size = 4", "offset = 0, size = 8", "size_of::<Kind>() == 8"),
    ] {
        let (compiled, errors) = compile(&edited(old, new));
        assert!(!compiled && errors.contains(&format!("failed: {assertion}")), "{errors}");
    }
}

#[test]
fn check_names_what_is_stale_and_rewrite_repairs_it() {
    let (sh, _dir) = scratch();
    assert!(settle(&sh, Mode::Check).unwrap_err().contains("out/mod.rs"));
    assert!(!sh.path_exists("out"), "a check changes nothing");
    settle(&sh, Mode::Rewrite).unwrap();
    settle(&sh, Mode::Check).unwrap();

    sh.write_file(BINDING.table, edited("FAILED = 7", "FAILED = 8")).unwrap();
    sh.copy_file("out/mod.rs", "out/left_over.rs").unwrap();
    sh.write_file("out/notes.md", "Written by hand.").unwrap();
    assert_eq!(
        settle(&sh, Mode::Check).unwrap_err(),
        "stale: out/constants.rs, out/left_over.rs; run `cargo xtask codegen` and commit the result"
    );
    settle(&sh, Mode::Rewrite).unwrap();
    settle(&sh, Mode::Check).unwrap();
    assert!(sh.read_file("out/constants.rs").unwrap().contains("FAILED: i32 = 8;"));
    assert!(!sh.path_exists("out/left_over.rs") && sh.path_exists("out/notes.md"));
}
