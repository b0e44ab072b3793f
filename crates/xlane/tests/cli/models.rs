//! Model files, as `bench kv` reads them.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

const GROUPED: &str = r#"{
    "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
    "hidden_size": 576, "torch_dtype": "bfloat16"
}"#;

fn bench(model: &Path, flags: &str) -> Command {
    let mut command = xlane(&format!("bench kv --json --runs 1 --ranks 1 {flags} --model"));
    command.arg(model);
    command
}

#[track_caller]
fn first_key_bytes(file: impl AsRef<[u8]>) -> Value {
    bench(&Folder::new().write("config.json", file), "--keys 1").rows()[0]["first_key_bytes"]
        .clone()
}

/// Two layers of four heads, each 8 wide, with `changes` on top.
fn config(changes: Value) -> Value {
    let mut config = json!({"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 32});
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    config
}

fn model_list() -> Value {
    json!({"models": [
        {"name": "even", "tokens_per_key": 64, "kv_strategy": "mla", "layer_count": 3,
         "caches_per_layer": [
            {"name": "k", "bytes_per_key": "16KiB"}, {"name": "v", "bytes_per_key": 584}
        ]},
        {"name": "uneven", "tokens_per_key": 512, "kv_strategy": "mixed", "layers": [
            {"caches": [{"name": "window", "bytes_per_key": "1 MiB", "max_key_count": 2}]},
            {"caches": []},
            {"caches": [{"name": "state", "bytes_per_key": 585, "max_key_count": 4}]}
        ]}
    ]})
}

#[test]
fn built_in_models_have_their_known_sizes() {
    for (name, bytes) in [("deepseek-r1", 8_994_816), ("glm5", 14_057_472), ("llama3-8b", 16 << 20)]
    {
        let rows = bench(Path::new(name), "--keys 1").rows();
        assert_has(
            &rows[0],
            json!({"model": name, "tokens_per_key": 128, "first_key_bytes": bytes}),
        );
    }
    bench(Path::new("deepseek"), "").fails("(deepseek-r1, glm5, llama3-8b)");
}

#[test]
fn each_kind_of_attention_has_its_size() {
    let latent = json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64, "head_dim": 7});
    let sparse = json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 128});
    let falcon =
        |new| json!({"multi_query": true, "num_kv_heads": 2, "new_decoder_architecture": new});
    let nested = |inner, outer| json!({"text_config": config(inner), "dtype": outer, "n_head": 1});
    for (file, bytes_per_token_and_layer) in [
        (config(json!({})), 128),
        (config(json!({"num_key_value_heads": null, "head_dim": null, "kv_lora_rank": null})), 128),
        (config(json!({"num_key_value_heads": 2})), 64),
        (config(json!({"num_key_value_heads": 2, "head_dim": 24})), 192),
        (config(falcon(false)), 32),
        (config(falcon(true)), 64),
        (config(json!({"multi_query_attention": true, "multi_query_group_num": 2})), 64),
        (config(latent), 1152),
        (config(sparse), 1408),
        (config(json!({"dtype": "float32"})), 256),
        (config(json!({"dtype": null, "torch_dtype": "torch.float8_e4m3fn"})), 64),
        (json!({"n_layer": 2, "n_head": 4, "n_embd": 32}), 128),
        (nested(json!({}), "float32"), 256),
        (nested(json!({"dtype": "float16"}), "float32"), 128),
    ] {
        assert_eq!(
            first_key_bytes(file.to_string()),
            2 * 128 * bytes_per_token_and_layer,
            "{file}"
        );
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let marked = format!("\u{feff}{}", GROUPED.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    let unknown = r#"{"limit": [-Infinity, Infinity, NaN], "say": "\"NaN\\",
        "models": 3, "big": 100000000000000000000000,"#;
    for file in [
        GROUPED.into(),
        marked.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        GROUPED.replace('{', unknown).into(),
        GROUPED.replace("30", "30.0").into(),
    ] {
        assert_eq!(first_key_bytes(file), 2_949_120);
    }
}

#[test]
fn a_folder_stands_for_its_config() {
    let folder = Folder::new();
    folder.write("config.json", GROUPED);
    assert_eq!(bench(&folder.path(""), "--keys 1").rows()[0]["first_key_bytes"], 2_949_120);
}

#[test]
fn a_bad_config_is_refused_by_field() {
    let with = |changes| config(changes).to_string();
    for (file, cause) in [
        (with(json!({"num_hidden_layers": null})), "missing field `num_hidden_layers`"),
        (
            with(json!({"text_config": {"n_layer": 2}})),
            "missing field `text_config.num_attention_heads`",
        ),
        (with(json!({"kv_lora_rank": 512})), "missing field `qk_rope_head_dim`"),
        (with(json!({"num_attention_heads": 0})), "`num_attention_heads` is 0"),
        (with(json!({"num_key_value_heads": -1})), "`num_key_value_heads` is -1"),
        (with(json!({"head_dim": 8.5})), "`head_dim` is 8.5"),
        (with(json!({"hidden_size": 30})), "`hidden_size` is 30"),
        (with(json!({"dtype": "float17"})), "`dtype` is \"float17\""),
        (with(json!({"head_dim": u64::MAX})), "overflows"),
        (with(json!({"num_hidden_layers": u64::MAX})), "overflows"),
        (with(json!({"head_dim": 1_u64 << 40})), "of memory and only"),
        (GROUPED.replace("576", "NaN"), "`hidden_size` is \"NaN\""),
        (GROUPED.replace("576,", "576"), "line 3"),
        ("[".repeat(100_000), "not valid JSON"),
        (format!("// tuned\n{GROUPED}"), r#"line 1 column 1, at "// tuned""#),
        (" \r\n".into(), "it is empty"),
        ("[]".into(), "not a JSON object"),
    ] {
        bench(&Folder::new().write("config.json", file), "--keys 1").fails(cause);
    }
}

#[test]
fn a_model_list_gives_the_named_model() {
    let folder = Folder::new();
    let file = folder.write("models.json", model_list().to_string());
    let even = bench(&file, "--name even --keys 2").rows();
    assert_has(
        &even[0],
        json!({"model": "even", "tokens_per_key": 64, "first_key_bytes": 3 * 16_968}),
    );
    let uneven = bench(&file, "--name uneven --keys 5").rows();
    assert_has(&uneven[1], json!({"first_key_bytes": (1 << 20) + 585, "verified": true}));
    assert_has(&uneven[1], json!({"bytes": (2 << 20) + 4 * 585, "descs": 6}));

    bench(&file, "").fails(r#"pick one with --name: ["even", "uneven"]"#);
    bench(&file, "--name odd").fails(r#"named "odd"; it lists ["even", "uneven"]"#);
    bench(&folder.write("config.json", GROUPED), "--name even").fails("`models` is missing");
}

#[test]
fn a_bad_model_list_is_refused_by_field() {
    for (name, pointer, value, cause) in [
        (
            "even",
            "/models/0/tokens_per_key",
            json!(null),
            "missing field `models[0].tokens_per_key`",
        ),
        ("even", "/models/0/layer_count", json!(null), "missing field `models[0].layer_count`"),
        ("even", "/models/0/caches_per_layer", json!([]), "even has no caches"),
        (
            "even",
            "/models/0/caches_per_layer/1/bytes_per_key",
            json!("16 bits"),
            "caches_per_layer[1].bytes_per_key` is",
        ),
        ("even", "/models/1/name", json!("even"), "several models are named"),
        ("even", "/models/1", json!(5), "`models[1]` is 5"),
        (
            "uneven",
            "/models/1/layers/2/caches/0",
            json!({}),
            "`models[1].layers[2].caches[0].bytes_per_key`",
        ),
    ] {
        let mut list = model_list();
        *list.pointer_mut(pointer).unwrap() = value;
        bench(&Folder::new().write("models.json", list.to_string()), &format!("--name {name}"))
            .fails(cause);
    }
}
