//! What can be launched: kernels and executable graphs.

use cuvet_traces::Parameter;
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunnerId(pub(super) usize);

/// Runners that do the same work: kernels of one name, or graphs of the same kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FamilyId(pub usize);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Likeness {
    Name(Rc<str>),
    Handle(u64),
    Graph(u64),
}

pub struct Runner {
    /// Mangled. For a graph, that of its first kernel.
    pub name: Option<Rc<str>>,
    pub handle: u64,
    /// How many kernels a graph holds; `None` for a kernel.
    pub graph_kernels: Option<u64>,
    /// A hash of a graph's nodes, which is the same in each recording; 0 for a kernel.
    pub signature: u64,
    pub(super) family: FamilyId,
    /// The position and offset of each 8-byte parameter, if the layout is known.
    pub(super) words: Option<Vec<(usize, usize)>>,
    pub(super) latest_parameters: Vec<u8>,
    pub(super) launched: bool,
}

/// Every aligned 8 bytes of a kernel's parameters, whatever their layout.
#[inline(always)]
pub fn words_of(parameters: &[u8]) -> impl Iterator<Item = u64> {
    parameters.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

impl Runner {
    /// The position and value of each whole 8-byte parameter.
    pub(super) fn words<'a>(&'a self, parameters: &'a [u8]) -> impl Iterator<Item = (usize, u64)> + 'a {
        let words = self.words.as_deref().unwrap_or_default().iter();
        words
            .filter_map(|&(index, offset)| Some((index, u64::from_le_bytes(*parameters.get(offset..)?.first_chunk()?))))
    }
}

#[derive(Default)]
pub struct Runners {
    all: Vec<Runner>,
    kernels: FxHashMap<u64, RunnerId>,
    families: FxHashMap<Likeness, FamilyId>,
    /// By family. What is loaded or instantiated again in each step takes its old place, and so still recurs.
    retired: Vec<Vec<RunnerId>>,
    /// By family.
    launches: Vec<u64>,
    /// The handles that each module or library gave out.
    modules: FxHashMap<u64, Vec<u64>>,
}

impl std::ops::Index<RunnerId> for Runners {
    type Output = Runner;

    fn index(&self, id: RunnerId) -> &Runner {
        &self.all[id.0]
    }
}

impl std::ops::IndexMut<RunnerId> for Runners {
    fn index_mut(&mut self, id: RunnerId) -> &mut Runner {
        &mut self.all[id.0]
    }
}

impl Runners {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn known_kernel(&self, handle: u64) -> Option<&Runner> {
        self.kernels.get(&handle).map(|&id| &self[id])
    }

    /// How often the process has launched this kernel or graph, or one that does the same work.
    pub fn launches(&self, id: RunnerId) -> u64 {
        self.launches[self[id].family.0]
    }

    pub(super) fn count_launch(&mut self, family: FamilyId) {
        self.launches[family.0] += 1;
    }

    pub(super) fn kernel(&mut self, handle: u64) -> RunnerId {
        self.kernels.get(&handle).copied().unwrap_or_else(|| self.add_kernel(handle, None))
    }

    pub(super) fn describe(&mut self, handle: u64, name: Option<&str>, parameters: Option<&[Parameter]>) {
        let id = self.named(handle, name);
        self[id].words = parameters.map(|parameters| {
            let words = parameters.iter().enumerate().filter(|(_, parameter)| parameter.size == 8);
            words.map(|(index, parameter)| (index, parameter.offset as usize)).collect()
        });
    }

    pub(super) fn add_to_module(&mut self, module: u64, handle: u64, name: Option<&str>) {
        if !self.kernels.contains_key(&handle) {
            self.modules.entry(module).or_default().push(handle);
        }
        self.named(handle, name);
    }

    pub(super) fn unload(&mut self, module: u64) {
        for handle in self.modules.remove(&module).unwrap_or_default() {
            if let Some(id) = self.kernels.remove(&handle) {
                self.retire(id);
            }
        }
    }

    pub(super) fn add_graph(&mut self, handle: u64, signature: u64, first: Option<RunnerId>, kernels: u64) -> RunnerId {
        let name = first.and_then(|first| self[first].name.clone());
        self.add(Likeness::Graph(signature), handle, name, Some(kernels))
    }

    pub(super) fn retire(&mut self, id: RunnerId) {
        let family = self[id].family;
        self.retired[family.0].push(id);
    }

    fn named(&mut self, handle: u64, name: Option<&str>) -> RunnerId {
        match self.kernels.get(&handle) {
            Some(&id) if name.is_none() || self[id].name.as_deref() == name => id,
            _ => self.add_kernel(handle, name.map(Rc::from)),
        }
    }

    fn add_kernel(&mut self, handle: u64, name: Option<Rc<str>>) -> RunnerId {
        let id = self.add(name.clone().map_or(Likeness::Handle(handle), Likeness::Name), handle, name, None);
        if let Some(replaced) = self.kernels.insert(handle, id) {
            self.retire(replaced);
        }
        id
    }

    fn add(&mut self, likeness: Likeness, handle: u64, name: Option<Rc<str>>, graph_kernels: Option<u64>) -> RunnerId {
        let signature = if let Likeness::Graph(signature) = likeness { signature } else { 0 };
        let family = *self.families.entry(likeness).or_insert_with(|| {
            self.retired.push(Vec::new());
            self.launches.push(0);
            FamilyId(self.retired.len() - 1)
        });
        let runner = Runner {
            name,
            handle,
            graph_kernels,
            signature,
            family,
            words: None,
            latest_parameters: Vec::new(),
            launched: false,
        };
        if let Some(id) = self.retired[family.0].pop() {
            self[id] = runner;
            return id;
        }
        self.all.push(runner);
        RunnerId(self.all.len() - 1)
    }
}
