//! Contexts, and each thread's stack of them.

use crate::collections::MruMap;
use rustc_hash::FxHashMap;

/// Unlike a handle, never reused. The default stands in where the trace shows no current context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContextId(u32);

impl ContextId {
    pub(crate) fn known(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

#[derive(Clone, Copy, Default)]
struct Context {
    device: i32,
    green: bool,
}

struct Primary {
    id: ContextId,
    references: u64,
}

#[derive(Default)]
pub struct Contexts {
    pub device_count: Option<i32>,
    all: MruMap<ContextId, Context>,
    handles: MruMap<u64, ContextId>,
    primaries: FxHashMap<i32, Primary>,
    /// Handles, since a primary context's stays current while the context is reset.
    stacks: MruMap<u32, Vec<u64>>,
    greens: Vec<ContextId>,
    made: u32,
}

/// Some programs push a context before each call and never pop it.
const STACK_LIMIT: usize = 1 << 12;

impl Contexts {
    pub fn current(&self, thread: u32) -> ContextId {
        self.top(thread).and_then(|handle| self.handles.get(handle)).copied().unwrap_or_default()
    }

    /// A handle of 0 is the current context.
    pub fn named(&mut self, thread: u32, handle: u64) -> ContextId {
        if handle == 0 { self.current(thread) } else { self.adopt(handle) }
    }

    pub fn device(&self, id: ContextId) -> i32 {
        self.all.get(id).map_or(0, |context| context.device)
    }

    /// The context that owns what the thread allocates, and its device.
    pub fn memory_owner(&self, thread: u32) -> (ContextId, i32) {
        let id = self.current(thread);
        let context = self.all.get(id).copied().unwrap_or_default();
        let primary = self.primaries.get(&context.device).filter(|_| context.green);
        (primary.map_or(id, |primary| primary.id), context.device)
    }

    pub fn create(&mut self, handle: u64, device: i32, green: bool) -> ContextId {
        self.made = self.made.wrapping_add(1);
        let id = ContextId(self.made);
        self.all.insert(id, Context { device, green });
        self.greens.extend(green.then_some(id));
        self.handles.insert(handle, id);
        id
    }

    /// A context may have been made through the driver's private tables.
    fn adopt(&mut self, handle: u64) -> ContextId {
        self.handles.get(handle).copied().unwrap_or_else(|| self.create(handle, 0, false))
    }

    pub fn convert_green(&mut self, green: u64, handle: u64) {
        let id = self.adopt(green);
        self.handles.insert(handle, id);
    }

    pub fn set_device(&mut self, id: ContextId, device: i32) {
        self.all.get_or_default(id).device = device;
    }

    pub fn destroy(&mut self, thread: u32, handle: u64) -> Option<ContextId> {
        if self.top(thread) == Some(handle) {
            self.pop(thread);
        }
        let id = self.handles.remove(handle)?;
        self.all.remove(id);
        self.greens.retain(|&green| green != id);
        Some(id)
    }

    pub fn retain_primary(&mut self, handle: u64, device: i32) {
        if let Some(primary) = self.primaries.get_mut(&device) {
            primary.references += 1;
            self.handles.insert(handle, primary.id);
            return;
        }
        // A primary context that was in use before its first retain has a reference that the trace does not show.
        let references = 1 + u64::from(self.handles.get(handle).is_some());
        let id = self.adopt(handle);
        self.set_device(id, device);
        self.primaries.insert(device, Primary { id, references });
    }

    /// Returns the context if that was its last reference.
    pub fn release_primary(&mut self, device: i32) -> Option<ContextId> {
        let primary = self.primaries.get_mut(&device)?;
        primary.references = primary.references.checked_sub(1)?;
        (primary.references == 0).then_some(primary.id)
    }

    pub fn primary(&self, device: i32) -> Option<ContextId> {
        self.primaries.get(&device).map(|primary| primary.id)
    }

    /// The green contexts whose work a wait for this context covers too.
    pub fn greens_of(&self, id: ContextId) -> Vec<ContextId> {
        self.greens.iter().copied().filter(|&green| self.primary(self.device(green)) == Some(id)).collect()
    }

    pub fn push(&mut self, thread: u32, handle: u64) {
        self.adopt(handle);
        let stack = self.stacks.get_or_default(thread);
        if stack.len() == STACK_LIMIT {
            stack.drain(..STACK_LIMIT / 2);
        }
        stack.push(handle);
    }

    pub fn pop(&mut self, thread: u32) {
        self.stacks.get_mut(thread).and_then(Vec::pop);
    }

    #[inline]
    pub fn set(&mut self, thread: u32, handle: u64) {
        if self.top(thread) != Some(handle) {
            self.replace(thread, handle);
        }
    }

    #[inline(never)]
    fn replace(&mut self, thread: u32, handle: u64) {
        self.pop(thread);
        if handle != 0 {
            self.push(thread, handle);
        }
    }

    /// The handle on top of the thread's stack, which may have been destroyed.
    #[inline]
    pub fn top(&self, thread: u32) -> Option<u64> {
        self.stacks.get(thread)?.last().copied()
    }

    pub fn known_current(&self, thread: u32) -> Option<ContextId> {
        self.current(thread).known()
    }

    pub fn is_primary(&self, context: ContextId) -> bool {
        self.primary(self.device(context)) == Some(context)
    }

    pub fn has_green(&self, contexts: [ContextId; 2]) -> bool {
        contexts.iter().any(|context| self.greens.contains(context))
    }

    #[inline]
    pub fn has_several(&self) -> bool {
        self.all.len() > 1
    }
}
