//! The model list that HIXL's KV benchmark reads.

use anyhow::{Result, bail, ensure};

use super::json::{Field, Object};
use super::{Cache, Model};

pub(super) fn is_model_list(root: &Object) -> bool {
    root.get(&["models"]).is_some_and(|models| models.is_list())
}

pub(super) fn model(root: &Object, wanted: Option<&str>) -> Result<Model> {
    let entries = root.require(&["models"])?.objects()?;
    let names: Result<Vec<_>> =
        entries.iter().map(|entry| entry.require(&["name"])?.text()).collect();
    let names = names?;
    let index = choose(&names, wanted)?;
    let (entry, name) = (&entries[index], names[index]);

    let tokens_per_key = entry.count(&["tokens_per_key"])?;
    let caches = match entry.get(&["layers"]) {
        Some(layers) if entry.get(&["caches_per_layer"]).is_none() => {
            listed_layers(entry, &layers)?
        }
        Some(_) => bail!("{name} has both `layers` and `caches_per_layer`; keep one"),
        None => {
            let list = entry.require(&["caches_per_layer", "layers"])?;
            caches(&list, entry.count(&["layer_count"])?)?
        }
    };
    ensure!(!caches.is_empty(), "{name} has no caches; list at least one");
    Ok(Model { name: name.to_owned(), tokens_per_key, caches })
}

fn choose(names: &[&str], wanted: Option<&str>) -> Result<usize> {
    ensure!(!names.is_empty(), "`models` is empty");
    let fits = |&index: &usize| wanted.is_none_or(|wanted| wanted == names[index]);
    let found: Vec<_> = (0..names.len()).filter(fits).collect();
    match (&found[..], wanted) {
        (&[index], _) => Ok(index),
        (_, None) => bail!("it lists several models; pick one with --name: {names:?}"),
        ([], Some(wanted)) => bail!("no model is named {wanted:?}; it lists {names:?}"),
        (_, Some(wanted)) => bail!("several models are named {wanted:?}; rename all but one"),
    }
}

fn listed_layers(entry: &Object, layers: &Field) -> Result<Vec<Cache>> {
    let layers = layers.objects()?;
    if let Some(stated) = entry.get(&["layer_count"])
        && stated.count()? != layers.len() as u64
    {
        return Err(stated.is_not(&format!("{}, the length of `layers`", layers.len())));
    }
    let lists = layers.iter().map(|layer| caches(&layer.require(&["caches"])?, 1));
    Ok(lists.collect::<Result<Vec<_>>>()?.concat())
}

fn caches(list: &Field, layers: u64) -> Result<Vec<Cache>> {
    let cache = |entry: &Object| {
        Ok(Cache {
            layers,
            bytes_per_key: entry.require(&["bytes_per_key"])?.size()?,
            max_keys: entry.optional_count(&["max_key_count"])?,
        })
    };
    list.objects()?.iter().map(cache).collect()
}
