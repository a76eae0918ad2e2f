//! Ends a tool together with whatever it has started.

use std::path::PathBuf;
use std::{fs, io, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::process::Child;

static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

pub fn id_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

/// Its processes are killed when it is dropped.
pub struct Group(Pid);

impl Group {
    pub fn led_by(child: &Child) -> Option<Self> {
        let id = id_of(child)?;
        RUNNING.lock().push(id);
        Some(Self(id))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        RUNNING.lock().retain(|id| *id != self.0);
        kill(self.0);
    }
}

fn kill(group: Pid) {
    // This fails for a group that is empty by now.
    let _ = kill_process_group(group, Signal::KILL);
}

/// In a group of its own, a tool does not get the terminal's Ctrl-C.
pub fn end_all_on_signal(scratch: PathBuf) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            // Held to the end, so that no further tool is started.
            let running = RUNNING.lock();
            running.iter().copied().for_each(kill);
            let _ = fs::remove_dir_all(scratch);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}
