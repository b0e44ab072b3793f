//! The files that the command reads, for the fuzzer.

use std::ops::Range;

use safetensors::tensor::Metadata;
use serde_json::json;
use xlane_core::fuzz::Parser;

use crate::cache::Header;
use crate::model::Model;

/// Model files of both kinds, and a safetensors file whole or as its header alone.
pub const PARSERS: &[Parser] = &[
    Parser { check: model, seeds: sound_models },
    Parser { check: |file| safetensors(file, file.len() as u64), seeds: sound_files },
    Parser { check: header, seeds: || vec![sound_header()] },
];

fn model(file: &[u8]) {
    for model in [None, Some("even")].map(|name| Model::parse(file, "file", name)).iter().flatten()
    {
        assert!(model.tokens_per_key > 0 && !model.caches.is_empty(), "{model:?}");
        for keys in [1, 32, u64::MAX] {
            if let Ok(bytes) = model.bytes(keys) {
                assert!((1..=bytes).contains(&model.blocks(keys).unwrap()), "{model:?}");
            }
        }
    }
}

fn sound_models() -> Vec<Vec<u8>> {
    let caches = json!([{"bytes_per_key": "16KiB", "max_key_count": 2}, {"bytes_per_key": 584}]);
    let models = [
        json!({"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
               "hidden_size": 576.0, "torch_dtype": "bfloat16"}),
        json!({"dtype": "torch.float8_e5m2", "text_config":
              {"n_layer": "61", "kv_lora_rank": 512, "qk_rope_head_dim": 64, "index_head_dim": 8}}),
        json!({"num_layers": 2, "multi_query": true, "new_decoder_architecture": true,
               "multi_query_attention": true, "multi_query_group_num": 2, "kv_channels": 8}),
        json!({"models": [
            {"name": "even", "tokens_per_key": 64, "layer_count": 3, "caches_per_layer": caches},
        ]}),
        json!({"models": [{"name": "mixed", "tokens_per_key": 8, "layers": [{"caches": caches}]}]}),
    ];
    let texts = models.map(|model| model.to_string());
    let marked = format!("\u{feff}{}", texts[0].replace('{', r#"{"a": [NaN, -Infinity, "\""],"#));
    let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.map(Vec::from).into_iter().chain([marked.into(), utf16]).collect()
}

/// The fuzzer could not guess the lengths that go with a header, so they are worked out.
fn header(json: &[u8]) {
    let data = serde_json::from_slice::<Metadata>(json).map_or(0, |it| it.data_len());
    let head = with_length(json);
    safetensors(&head, head.len().saturating_add(data) as u64);
}

fn with_length(json: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json].concat()
}

fn read(head: &[u8], len: u64) -> anyhow::Result<Header> {
    Header::read(len, |span| Ok(head[span.start as usize..span.end as usize].to_vec()))
}

/// A file of `len` bytes that starts with `head`.
fn safetensors(head: &[u8], len: u64) {
    let Ok(header) = read(head, len) else { return };
    let whole = header.whole();
    assert_eq!((header.file_len(), whole.len()), (len, len));
    assert!(whole.spans.is_sorted_by(|a, b| a.end == b.start));
    let size = |span: &Range<u64>| span.end - span.start;
    let by_layer = header.by_layer().iter().flatten().map(|it| size(&it.span)).sum::<u64>();
    assert_eq!(by_layer, len - size(&whole.spans[0]));
    for layers in ["..1", "1.."] {
        if let Ok(part) = header.select(layers.parse().unwrap()) {
            assert!(part.spans.iter().all(|span| whole.spans.contains(span)));
            assert_eq!(read(&part.head, part.len()).unwrap().tensor_count(), part.tensors);
        }
    }
}

fn sound_header() -> Vec<u8> {
    let header = json!({
        "__metadata__": {"model": "tiny"},
        "layers.0.key": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]},
        "layers.1.key": {"dtype": "F4", "shape": [8], "data_offsets": [8, 12]},
        "layers.1.none": {"dtype": "U8", "shape": [0], "data_offsets": [12, 12]},
        "tokens": {"dtype": "I32", "shape": [], "data_offsets": [12, 16]},
    });
    header.to_string().into()
}

fn sound_files() -> Vec<Vec<u8>> {
    vec![[with_length(&sound_header()), vec![7; 16]].concat()]
}
