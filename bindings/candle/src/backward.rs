//! Puts a call into candle's graph, for `backward()`.
//!
//! A custom operation there has at most three operands. So each tracked operand joins a chain of
//! one-element tensors, and the result hangs from its end. On the way back the result's node runs
//! the gradient once, and each link of the chain then takes its own part of that.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, ThreadId},
};

use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, CustomOp2, DType, Layout, Result, Shape, Storage, Tensor,
    backend::BackendStorage, bail,
};
use kfuse_runtime::{Pipeline, Ptx};

use crate::call::{Operand, run, untracked};

/// What the nodes of one result share.
struct Record {
    gradient: &'static Pipeline,
    ptx: Ptx,
    operands: Vec<Operand>,
    /// The type and the shape of each float result, and which of them this is.
    results: (Vec<(DType, Shape)>, usize),
    /// The stages that the forward pass kept.
    kept: Vec<Tensor>,
    /// The gradients that no link has taken yet, by operand. Threads may walk one graph at once.
    pending: Mutex<HashMap<(ThreadId, usize), Tensor>>,
    tracked: Vec<usize>,
}

struct Link(Arc<Record>, usize);

/// It holds the result until candle asks for that.
struct Head(Arc<Record>, Mutex<Option<(Storage, Shape)>>);

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `pipeline`, and records it if an operand is tracked.
pub(crate) fn run_recorded(
    pipeline: &'static Pipeline,
    ptx: Ptx,
    operands: &[Operand],
) -> Result<Vec<Tensor>> {
    let tracked = operands.iter().enumerate().filter_map(|(at, it)| Some((at, it.tensor()?)));
    let tracked: Vec<_> =
        tracked.filter(|(_, it)| it.track_op() && it.dtype().is_float()).collect();
    let running = pipeline.keeping().filter(|_| !tracked.is_empty()).unwrap_or(pipeline);
    let mut outputs = run(running, ptx, operands)?;
    let kept = outputs.split_off(outputs.len() - running.definition().kept);
    let kept: Vec<Tensor> = kept.into_iter().map(untracked).collect();
    // A function that names `NAME_keep` itself returns them too.
    let returned = kept[..pipeline.definition().kept].iter().cloned();
    let floats = outputs.iter().map(|(storage, shape)| (storage.dtype(), shape.clone()));
    let floats: Vec<_> = floats.filter(|it| it.0.is_float()).collect();
    if tracked.is_empty() || floats.is_empty() {
        return Ok(outputs.into_iter().map(untracked).chain(returned).collect());
    }
    let named = pipeline.gradient().map(Pipeline::differentiated).unwrap_or_default();
    let missed = tracked.iter().map(|it| it.0).find(|at| !named.contains(at));
    let (Some(gradient), None) = (running.gradient(), missed) else {
        let (name, operand) =
            (pipeline.name(), &pipeline.program().graph.values[missed.unwrap_or(0)].name);
        bail!(
            "`{name}` has no gradient for `{operand}`: detach it, or name it in the pipeline's option `gradient`"
        );
    };
    let mut places = 0..;
    let attached = outputs.into_iter().map(|output| {
        let Some(place) = output.0.dtype().is_float().then(|| places.next()).flatten() else {
            return Ok(untracked(output));
        };
        let record = Arc::new(Record {
            gradient,
            ptx,
            operands: operands.to_vec(),
            results: (floats.clone(), place),
            kept: kept.clone(),
            pending: Mutex::default(),
            tracked: tracked.iter().map(|it| it.0).collect(),
        });
        let start = Tensor::zeros((), DType::F32, tracked[0].1.device())?;
        let chain = tracked
            .iter()
            .try_fold(start, |chain, &(at, it)| chain.apply_op2(it, Link(record.clone(), at)))?;
        chain.apply_op1(Head(record, Mutex::new(Some(output))))
    });
    attached.chain(returned.map(Ok)).collect()
}

impl CustomOp1 for Head {
    fn name(&self) -> &'static str {
        self.0.gradient.name()
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        let Some((Storage::Cpu(storage), shape)) = locked(&self.1).take() else {
            bail!("the result is gone")
        };
        Ok((storage, shape))
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        let Some((Storage::Cuda(storage), shape)) = locked(&self.1).take() else {
            bail!("the result is gone")
        };
        Ok((storage, shape))
    }

    fn bwd(&self, chain: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let Record { gradient, ptx, operands, results: (results, own), kept, pending, tracked } =
            &*self.0;
        let mut operands = operands.clone();
        for (at, (dtype, shape)) in results.iter().enumerate() {
            let given = if at == *own {
                grad.clone()
            } else {
                Tensor::zeros(shape, *dtype, grad.device())?
            };
            operands.push((&given).into());
        }
        operands.extend(kept.iter().map(Operand::from));
        let found = gradient.differentiated().into_iter().zip(run(gradient, *ptx, &operands)?);
        let found = found.filter(|it| tracked.contains(&it.0));
        locked(pending).extend(found.map(|(at, it)| ((thread::current().id(), at), untracked(it))));
        Ok(Some(chain.detach()))
    }
}

impl CustomOp2 for Link {
    fn name(&self) -> &'static str {
        self.0.gradient.name()
    }

    fn cpu_fwd(
        &self,
        chain: &CpuStorage,
        layout: &Layout,
        _: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        Ok((chain.try_clone(layout)?, ().into()))
    }

    fn cuda_fwd(
        &self,
        chain: &CudaStorage,
        layout: &Layout,
        _: &CudaStorage,
        _: &Layout,
    ) -> Result<(CudaStorage, Shape)> {
        Ok((chain.try_clone(layout)?, ().into()))
    }

    fn bwd(
        &self,
        chain: &Tensor,
        operand: &Tensor,
        _: &Tensor,
        _: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let Some(found) = locked(&self.0.pending).remove(&(thread::current().id(), self.1)) else {
            bail!("`{}` has not run", self.name())
        };
        let found = found.reshape(operand.shape())?.to_dtype(operand.dtype())?;
        Ok((chain.track_op().then(|| chain.detach()), Some(found)))
    }
}
