//! An optimizer's run that another library recorded.

use serde::Deserialize;

use super::Outcome;
use crate::{ActiveRows, Engine, LossScale, Optimizer, Params, Result, Rule, Sgd, io::ArrayFile};

#[derive(Clone, Debug)]
pub(super) struct Case {
    script: Script,
    tensors: Vec<Recorded>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    groups: Vec<Group>,
    lr_factors: Vec<f64>,
    clip_norm: Option<f64>,
    loss_scale: f64,
    skip_non_finite: bool,
    tolerance: f64,
}

#[derive(Clone, Debug, Deserialize)]
struct Group {
    tensors: Vec<String>,
    #[serde(flatten)]
    rule: Rule,
}

#[derive(Clone, Debug)]
struct Recorded {
    name: String,
    shape: Vec<usize>,
    init: Vec<f32>,
    /// One for each step, absent where the tensor had no gradient.
    gradients: Vec<Option<Vec<f32>>>,
    /// One for each step, present where the gradient is of just those rows.
    rows: Vec<Option<Vec<u32>>>,
    want: Vec<f32>,
}

impl Case {
    pub fn read(file: &ArrayFile) -> Result<Self> {
        let text = file
            .metadata("case")
            .ok_or_else(|| file.refuse("is not a case: it has no such metadata"))?;
        let script: Script = serde_json::from_str(text)
            .map_err(|cause| file.refuse(format!("has a damaged case: {cause}")))?;

        let values = |key: String| Ok(file.get(Some(&key))?.to_f32()?.into_owned());
        let recorded = script.groups.iter().flat_map(|group| &group.tensors).map(|name| {
            let gradients = (0..script.lr_factors.len()).map(|step| {
                let key = format!("grad/{step}/{name}");
                file.holds(&key).then(|| values(key)).transpose()
            });
            let rows = (0..script.lr_factors.len()).map(|step| {
                let key = format!("rows/{step}/{name}");
                let row = |row: f32| match f64::from(row) == f64::from(row as u32) {
                    true => Ok(row as u32),
                    false => Err(file.refuse(format!("has {row} among the rows of {key:?}"))),
                };
                let is_used = file.holds(&key) && file.holds(&format!("grad/{step}/{name}"));
                is_used.then(|| values(key.clone())?.into_iter().map(row).collect()).transpose()
            });
            Ok(Recorded {
                rows: rows.collect::<Result<_>>()?,
                name: name.clone(),
                shape: file.get(Some(&format!("init/{name}")))?.shape().to_vec(),
                init: values(format!("init/{name}"))?,
                gradients: gradients.collect::<Result<_>>()?,
                want: values(format!("want/{name}"))?,
            })
        });
        let tensors: Vec<_> = recorded.collect::<Result<_>>()?;

        let arrays = |Recorded { gradients, rows, .. }: &Recorded| {
            2 + gradients.iter().flatten().count() + rows.iter().flatten().count()
        };
        let used: usize = tensors.iter().map(arrays).sum();
        if used == 0 || used != file.names().len() {
            return Err(
                file.refuse("has tensors that its groups and steps do not account for, or none")
            );
        }
        Ok(Self { script, tensors })
    }

    pub async fn run(&self, engine: &Engine) -> Result<Outcome> {
        let Self { script, tensors } = self;
        let builder = tensors.iter().fold(Params::builder(), |all, t| all.add(&t.name, &*t.shape));
        let mut params = builder.build(engine)?;
        tensors.iter().try_for_each(|tensor| params.weights(&tensor.name)?.write(&tensor.init))?;

        // Every tensor is in one of the case's groups, so the default one stays empty.
        let mut builder = Optimizer::builder(Sgd::new(0.0));
        for (index, group) in script.groups.iter().enumerate() {
            builder = builder.group(&index.to_string(), &group.tensors, group.rule);
        }
        if let Some(limit) = script.clip_norm {
            builder = builder.clip_norm(limit);
        }
        let builder = builder.loss_scale(LossScale::fixed(script.loss_scale));
        let mut optimizer = builder.skip_non_finite(script.skip_non_finite).build(&params)?;

        for (step, &factor) in script.lr_factors.iter().enumerate() {
            let mut active = ActiveRows::new();
            for Recorded { name, gradients, rows, .. } in tensors {
                match (&gradients[step], &rows[step]) {
                    (Some(gradient), Some(rows)) => active = active.indices(name, rows, gradient),
                    (Some(gradient), None) => params.gradient(name)?.write(gradient)?,
                    (None, _) => active = active.except([name]),
                }
            }
            optimizer.set_lr_factor(factor)?;
            optimizer.step_rows(&mut params, &active)?;
        }

        let mut outcome = Outcome::default();
        for Recorded { name, want, .. } in tensors {
            outcome.compare_all(name, &params.weights(name)?.read().await?, want, script.tolerance);
        }
        Ok(outcome)
    }
}
