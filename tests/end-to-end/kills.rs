//! SIGKILL at a random moment loses no call that had returned. `CUVET_KILLS=1000` runs the long form.

use crate::counted::{Recorded, Running, bench, returned, send, spool_folder};
use crate::harness::{Bench, CUVET};
use std::fs;
use std::time::Duration;

const CALLS: u32 = 8000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    PreloadedProgram,
    Program,
    Launcher,
    LauncherAsItPacks,
}

/// Returns whether the kill came after the first call and before the last.
fn kill(bench: &Bench, victim: Victim, delay: Duration) -> bool {
    let packs = victim == Victim::LauncherAsItPacks;
    let mut command =
        if victim == Victim::PreloadedProgram { bench.preloaded("./counted") } else { bench.command(CUVET) };
    if victim != Victim::PreloadedProgram {
        command.args(["record", "./counted"]);
    }
    let mut running = Running::start(command.args([CALLS.to_string().as_str(), if packs { "exit" } else { "stay" }]));
    if packs {
        running.await_calls();
    }
    std::thread::sleep(if packs { 4 * delay } else { delay });
    send(libc::SIGKILL, if victim == Victim::Program { running.pid } else { running.child.id() as i32 });
    running.end();

    let (counts, packed) = (returned(bench), bench.path("trace.cuvet"));
    let folder = spool_folder(bench).or(Some(bench.path("spools")).filter(|folder| folder.exists()));
    let left = Some(&packed).filter(|file| file.exists()).or(folder.as_ref());
    let recorded = left.map(|trace| Recorded::read(trace)).unwrap_or_default();
    let story = format!("{victim:?} after {delay:?}: {counts:?} returned, and {left:?} has {recorded:?}");
    // A call is recorded just before it returns.
    assert!(counts.iter().zip(recorded.calls).all(|(&count, calls)| calls == count || calls == count + 1), "{story}");
    assert!(recorded.incomplete || packs || recorded.calls == [0; 3], "{story}");
    folder.into_iter().for_each(|folder| fs::remove_dir_all(folder).unwrap());
    let _ = fs::remove_file(packed);
    counts != [0; 3] && counts != [CALLS; 3]
}

#[test]
fn every_call_that_had_returned_is_in_what_a_kill_leaves() {
    let kills = std::env::var("CUVET_KILLS").map_or(40, |kills| kills.parse().unwrap());
    let victims = [Victim::PreloadedProgram, Victim::Program, Victim::Launcher, Victim::LauncherAsItPacks];
    let (bench, mut rng, mut amid_calls) = (bench(), fastrand::Rng::with_seed(1), 0);
    for victim in victims.into_iter().cycle().take(kills) {
        // As often within a tenth of a millisecond, while the spool is being opened, as within tens.
        let scale = rng.u32(6..16);
        amid_calls += usize::from(kill(&bench, victim, Duration::from_micros(rng.u64(..1 << scale))));
    }
    println!("{kills} kills, {amid_calls} of them between the first call and the last");
}

#[test]
fn a_launcher_that_is_killed_between_two_programs_leaves_an_incomplete_trace() {
    let bench = bench();
    let script = "./counted 10 exit; echo ended; exec sleep 60";
    let mut running = Running::start(bench.command(CUVET).args(["record", "sh", "-c", script]));
    (0..2).for_each(|_| running.await_calls());
    running.child.kill().unwrap();
    running.end();
    let recorded = Recorded::read(&spool_folder(&bench).unwrap());
    assert_eq!(recorded, Recorded { calls: [10; 3], children: 0, incomplete: true });
}
