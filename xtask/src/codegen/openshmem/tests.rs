use super::*;

const SMALL: &str = r#"
    types = { long = "long", int32 = "int32_t", int64 = "int64_t" }
    typedefs = { int32 = "int", int64 = "long" }
    sets = { fixed = "int32 int64", all = "long fixed int64" }

    [[family]]
    title = "Puts"
    types = "all"
    contexts = true
    generic = true
    routines = { "T *shmem_#_p(T *dest)" = "PUT;" }
"#;

#[test]
fn a_generic_names_each_type_once() {
    let table: Table = toml::from_str(SMALL).unwrap();
    assert_eq!(Vec::from_iter(table.members("all").unwrap()), ["long", "int32", "int64"]);
    assert_eq!(Vec::from_iter(table.distinct("all").unwrap()), ["long", "int32"]);
}

#[test]
fn a_routine_gains_its_form_with_a_context() {
    let code = prototypes(&toml::from_str(SMALL).unwrap(), "p").unwrap();
    assert!(code.contains("T *pshmem_##N##_p(T *dest);"), "{code}");
    assert!(code.contains("T *pshmem_ctx_##N##_p(shmem_ctx_t ctx, T *dest);"), "{code}");
}

#[test]
fn mistakes_in_the_table_are_named() {
    for (right, wrong, complaint) in [
        ("long fixed", "long all", "`all` in the set `all` is neither a type nor a set above it"),
        ("types = \"all\"", "types = \"any\"", "there is no set `any`"),
        ("(T *dest)", "", "`T *shmem_#_p` is not a prototype"),
        ("shmem_#_p", "shmem_p", "`shmem_p` must have a `#`"),
        ("shmem_#_p", "shmem_p#", "`shmem_p#` cannot be generic"),
    ] {
        let error = generate(&SMALL.replace(right, wrong)).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
