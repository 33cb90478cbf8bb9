//! The numbers by which a user's tool knows PTX's opcodes.

use std::sync::LazyLock;

/// Tools are compiled with these numbers, from `docs/examples/cuvet.cuh`: only append, up to 256 names.
const NAMES: &str = "\
    other abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx \
    call clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit \
    fence fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max \
    mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu \
    prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore \
    stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vabsdiff \
    vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4 \
    vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

static LIST: LazyLock<Vec<&str>> = LazyLock::new(|| NAMES.split(' ').collect());

/// 0 for one that the list lacks.
pub fn number(opcode: &str) -> usize {
    LIST.iter().position(|name| *name == opcode).unwrap_or(0)
}

pub fn name(number: u64) -> Option<&'static str> {
    LIST.get(usize::try_from(number).ok()?).copied()
}
