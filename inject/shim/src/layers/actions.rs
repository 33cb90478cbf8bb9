//! Intercepts each function that has an [`Action`] in the hook table, and says what the layers do around each kind.

use super::redzone::guard;
use super::shared::{captures, interceptors, peek, stream_of};
use super::{context_lifecycle, instrument, redzone, times};
use crate::hooks::*;

/// `next` makes the program's call, or a launch with another kernel and its `kernelParams`.
fn around(function: Function, action: Action, next: &dyn Fn(Option<(u64, Arguments)>) -> u32) -> u32 {
    let timed = |stream, kernel| times::timed(stream_of(function, stream), || next(kernel));
    match action {
        Action::Launch(launch) => {
            let stream = match launch.setup {
                Setup::Plain { stream, .. } => Some(stream),
                Setup::Extended(it) => (times::is_on() || guard::is_on()).then(|| Some(peek(it)?.stream)).flatten(),
            };
            let submit = |kernel| stream.map_or_else(|| next(kernel), |stream| timed(stream, kernel));
            let (stream, kernel) = (stream.map(|it| stream_of(function, it)), Some(*launch.function));
            guard::launch(stream, kernel, || instrument::launch(function, &launch, submit))
        }
        Action::GraphLaunch(handle) => {
            let stream = stream_of(function, handle);
            guard::launch(Some(stream), None, || instrument::launch_graph(stream, || timed(handle, None)))
        }
        Action::Copy(copy) => redzone::copy(copy.region, || timed(copy.queue.unwrap_or(0), None)),
        Action::Memset(memset) => redzone::memset(&memset, || timed(memset.queue.unwrap_or(0), None)),
        Action::EndContext(ending) => context_lifecycle::end(ending, || next(None)),
        Action::BeginCapture => captures::begin(|| next(None)),
        Action::EndCapture(stream) => captures::end(stream_of(function, stream), || next(None)),
        Action::HoldStream => context_lifecycle::hold(|| next(None)),
    }
}

fn replace_kernel(action: Action, kernel: Option<(u64, Arguments)>) {
    if let (Action::Launch(launch), Some(kernel)) = (action, kernel) {
        (*launch.function, *launch.arguments) = kernel;
        launch.extra.into_iter().for_each(|extra| *extra = Pointer::NULL);
    }
}

macro_rules! actions {
    (
        typed($call:ident) {$(
            $($name:ident)|+ ($($arguments:tt)*) $([$($trait:ident),+])? $(is $kind:ident $(($work:expr))?)?
            $(=> $op:expr)?;
        )*}
        $($rest:tt)*
    ) => {
        #[allow(unused_mut)]
        pub fn intercept(function: Function, inner: usize) -> Option<usize> {
            $(actions!(function inner [$($name)+] ($($arguments)*) $(Action::$kind $(($work))?)?);)*
            None
        }
    };
    ($function:ident $inner:ident $names:tt $arguments:tt) => {};
    ($function:ident $inner:ident $names:tt ($($argument:ident: $type:ty),* $(,)?) $action:expr) => {
        interceptors!(@if $function $inner next this $names ($($argument)*) {
            let call = move |kernel| {
                $(let mut $argument = $argument;)*
                replace_kernel($action, kernel);
                next($($argument),*)
            };
            $(let mut $argument = $argument;)*
            around(this, $action, &call)
        })
    };
}

hook_table!(actions);
