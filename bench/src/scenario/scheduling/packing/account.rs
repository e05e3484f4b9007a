//! What is left of each node, kept apart from the scheduler so that it can judge the scheduler's decisions.

use anyhow::{Context, Result, ensure};

use super::trace::{Node, Pod, WHOLE};

/// So many that only CPUs, memory and GPUs count.
pub const PODS_OF_A_NODE: u32 = 10_000;

pub struct Room<'a> {
    model: &'a str,
    pods: u32,
    cpu_milli: u32,
    memory_mib: u32,
    gpus: Vec<u32>,
}

impl<'a> Room<'a> {
    pub fn new(node: &'a Node) -> Self {
        let Node { cpu_milli, memory_mib, .. } = *node;
        let gpus = vec![WHOLE; node.gpu.into()];
        Self { model: &node.model, pods: PODS_OF_A_NODE, cpu_milli, memory_mib, gpus }
    }

    fn is_accepted_by(&self, pod: &Pod) -> bool {
        let models = pod.models();
        models.is_empty() || models.contains(&self.model)
    }

    pub fn fits(&self, pod: &Pod) -> bool {
        self.pods > 0
            && self.cpu_milli >= pod.cpu_milli
            && self.memory_mib >= pod.memory_mib
            && self.gpus.iter().filter(|left| **left >= pod.share()).count() >= pod.num_gpu.into()
            && self.is_accepted_by(pod)
    }

    /// Books the pod on the GPUs with these numbers, or says which rule that breaks.
    pub fn take(&mut self, pod: &Pod, gpus: &[usize]) -> Result<()> {
        ensure!(self.is_accepted_by(pod), "its gpu_spec excludes the model {:?}", self.model);
        ensure!(gpus.len() == usize::from(pod.num_gpu), "it got {} GPUs", gpus.len());
        self.pods = self.pods.checked_sub(1).context("the node has too many pods")?;
        self.cpu_milli = self.cpu_milli.checked_sub(pod.cpu_milli).context("the CPUs are overfilled")?;
        self.memory_mib = self.memory_mib.checked_sub(pod.memory_mib).context("the memory is overfilled")?;
        for &gpu in gpus {
            let left = self.gpus.get_mut(gpu).with_context(|| format!("there is no GPU {gpu}"))?;
            *left = left.checked_sub(pod.share()).with_context(|| format!("GPU {gpu} is overfilled"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{super::trace::parse, *};

    #[test]
    fn a_fraction_must_fit_on_one_gpu_of_a_model_that_it_accepts() {
        let nodes: Vec<Node> = parse("cpu_milli,memory_mib,gpu,model\n9,9,2,T4").unwrap();
        let pods: Vec<Pod> =
            parse("cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n1,1,1,600,A10|T4\n1,1,1,100,A10")
                .unwrap();
        let mut room = Room::new(&nodes[0]);
        assert!(!room.fits(&pods[1]) && room.take(&pods[1], &[0]).is_err());
        for gpu in 0..2 {
            assert!(room.fits(&pods[0]));
            room.take(&pods[0], &[gpu]).unwrap();
        }
        assert!(!room.fits(&pods[0]));
        assert_eq!(room.take(&pods[0], &[0]).unwrap_err().to_string(), "GPU 0 is overfilled");
    }
}
