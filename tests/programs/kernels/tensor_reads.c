/* `tensor_reads CASE` reads a written word of a tensor, and `tensor_reads CASE faulty` one that nothing has written.
   `tensor_reads` lists the cases that have such a twin. The others are correct, but the checks cannot tell.
   It links with the libraries of tensors.c, and is run with `--kernel 'probe|increment'`. */
#include "cases.h"

uint64_t hand_out(uint64_t address, int64_t bytes);

/* It finds a pointer in `mailbox`, and writes there. */
#define SERVER(how, again)                                                                                             \
    ".visible .entry server(.param .u64 mailbox) { .reg .b64 %m, %a; .reg .pred %c; ld.param.u64 %m, [mailbox];"       \
    "poll: ld" how ".global.u64 %a, [%m]; setp.eq.u64 %c, %a, 0;" again "st.global.u32 [%a], 1; ret; }"
static const char READ[] = "ld.global.u32 %r2, [%a]; red.global.add.u32 [%q], %r2;";

static int faulty;
static Handle probe;
static Address segment, result;

static void read_at(Address tensor, int64_t offset) {
    CHECK(run_on(stream, probe, (Arguments){tensor, result, offset, {0, 0}}));
}

static void clear(Address start, size_t bytes) { CHECK(cuMemsetD32Async(start, 0, bytes / 4, stream)); }

static void empty(void) {
    clear(hand_out(segment, BYTES), BYTES);
    read_at(faulty ? hand_out(segment + BYTES, BYTES) : segment, 0);
}

static void partly_written(void) {
    Address tensor = hand_out(segment, 2 * BYTES);
    clear(tensor, BYTES);
    CHECK(step(tensor));
    read_at(tensor, faulty ? BYTES : BYTES - 4);
}

static void recycled(void) {
    clear(hand_out(segment, BYTES), BYTES);
    read_at(segment, 0);
    hand_out(segment, -BYTES);
    clear(hand_out(segment, BYTES), faulty ? 4 : BYTES);
    read_at(segment, 4);
}

static void start_server(const char *text, Handle on) {
    Handle module, server;
    Address mailbox = allocate(8), target = segment + 4;
    CHECK(cuMemcpyHtoD_v2(mailbox, &target, 8));
    CHECK(cuModuleLoadData(&module, module_with(text, "")));
    CHECK(cuModuleGetFunction(&server, module, "server"));
    CHECK(cuCtxSynchronize());
    CHECK(cuLaunchKernel(server, 1, 1, 1, 1, 1, 1, 0, on, (void *[]){&mailbox}, NULL));
}

static void after_a_server_has_ended(void) {
    start_server(SERVER(".volatile", "@%c bra poll;"), stream);
    CHECK(cuStreamSynchronize(stream));
    clear(hand_out(segment, BYTES), faulty ? 4 : BYTES);
    read_at(segment, 4);
}

static void beside_a_server(void) {
    start_server(SERVER(".volatile", "@%c bra poll;"), stream);
    read_at(hand_out(segment, BYTES), 4);
}

/* A call through a pointer hides whether it waits. */
static void beside_unknown_code(void) {
    start_server(".func idle { ret; }" SERVER("", "mov.u64 %m, idle; form: .callprototype _ (); call %m, (), form;"),
                 non_blocking_stream());
    clear(hand_out(segment, BYTES), 4);
    read_at(segment, 4);
}

static void after_a_graph(void) {
    Handle graph;
    CHECK(cuGraphCreate(&graph, 0));
    clear(hand_out(segment, BYTES), 4);
    read_at(segment, 4);
}

static void end_pointer(void) {
    clear(hand_out(segment, BYTES), BYTES);
    read_at(hand_out(segment + BYTES, BYTES), -4);
}

static void managed(void) {
    CHECK(cuMemAllocManaged(&segment, BYTES, 1));
    *(unsigned *)segment = 1;
    read_at(hand_out(segment, BYTES), 0);
}

static const Case CASES[] = {
    TWIN(empty), TWIN(partly_written), TWIN(recycled), TWIN(after_a_server_has_ended), ALONE(beside_a_server),
    ALONE(beside_unknown_code), ALONE(after_a_graph), ALONE(managed), ALONE(end_pointer), {0},
};

int main(int count, char **words) {
    faulty = count > 2;
    const Case *chosen = chosen_case(CASES, count, words);
    result = set_up(), segment = allocate(1 << 16);
    probe = probe_in(module_with("", READ));
    chosen->run();
    printf("%d\n", cuCtxSynchronize());
}
