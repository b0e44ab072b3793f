//! The cache shape that a Hugging Face `config.json` implies.

use anyhow::{Context, Result};
use xlane_core::DType;

use super::json::{Field, Object};
use super::{Model, TOKENS_PER_KEY};

const TEXT_MODEL: &[&str] = &["text_config", "llm_config", "language_config"];
const LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "num_layers"];
const HEADS: &[&str] = &["num_attention_heads", "n_head"];
const KV_HEADS: &[&str] = &["num_key_value_heads", "num_kv_heads", "n_head_kv"];
const HEAD_WIDTH: &[&str] = &["head_dim", "kv_channels"];
const MODEL_WIDTH: &[&str] = &["hidden_size", "n_embd"];
const DTYPE: &[&str] = &["dtype", "torch_dtype"];

const DEFAULT_DTYPE: DType = DType::F16;

pub(super) fn model(root: &Object, name: &str) -> Result<Model> {
    let nested = root.get(TEXT_MODEL).map(|field| field.object()).transpose()?;
    let config = nested.as_ref().unwrap_or(root);
    let layers = config.count(LAYERS)?;
    let dtype = config.get(DTYPE).or_else(|| root.get(DTYPE));
    let element = dtype.as_ref().map_or(Ok(DEFAULT_DTYPE), element_type)?.size();

    let (heads, widths) = match config.optional_count(&["kv_lora_rank"])? {
        Some(rank) => (1, latent_widths(config, rank)?),
        None => (kv_heads(config)?, vec![head_width(config)?; 2]),
    };
    let size =
        |width| [heads, element, TOKENS_PER_KEY].into_iter().try_fold(width, u64::checked_mul);
    let sizes: Option<Vec<_>> = widths.into_iter().map(size).collect();
    let sizes = sizes.context("the number of heads times their width overflows 64 bits")?;
    Ok(Model::uniform(name, layers, &sizes))
}

/// Latent attention keeps a rotary part, a compressed vector and, if it is sparse, an index key.
fn latent_widths(config: &Object, rank: u64) -> Result<Vec<u64>> {
    let mut widths = vec![config.count(&["qk_rope_head_dim"])?, rank];
    widths.extend(config.optional_count(&["index_head_dim"])?);
    Ok(widths)
}

fn kv_heads(config: &Object) -> Result<u64> {
    // Falcon keeps both settings in its files, and its architecture decides which one counts.
    if config.flag("multi_query")? && !config.flag("new_decoder_architecture")? {
        return Ok(1);
    }
    if config.flag("multi_query_attention")? {
        return config.count(&["multi_query_group_num"]);
    }
    config.optional_count(KV_HEADS)?.map_or_else(|| config.count(HEADS), Ok)
}

fn head_width(config: &Object) -> Result<u64> {
    if let Some(width) = config.optional_count(HEAD_WIDTH)? {
        return Ok(width);
    }
    let (heads, field) = (config.count(HEADS)?, config.require(MODEL_WIDTH)?);
    match field.count()? {
        width if width.is_multiple_of(heads) => Ok(width / heads),
        _ => {
            Err(field.is_not(&format!("a multiple of the {heads} heads, or come with `head_dim`")))
        }
    }
}

fn element_type(field: &Field) -> Result<DType> {
    let dtype = match field.text()?.trim().to_lowercase().trim_start_matches("torch.") {
        "auto" => DEFAULT_DTYPE,
        "float64" | "double" => DType::F64,
        "float32" | "float" | "fp32" => DType::F32,
        "float16" | "half" | "fp16" => DType::F16,
        "bfloat16" | "bf16" => DType::BF16,
        "int8" => DType::I8,
        "uint8" => DType::U8,
        name if name.starts_with("float8_e5m2") => DType::F8E5M2,
        name if name == "fp8" || name.starts_with("float8") => DType::F8E4M3,
        _ => return Err(field.is_not("an element type, such as \"bfloat16\" or \"float32\"")),
    };
    Ok(dtype)
}
