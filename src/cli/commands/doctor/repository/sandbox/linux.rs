//! Has the kernel deny a tool every socket, and bound its memory and processor time.

use std::num::NonZero;
use std::{io, thread};

use rustix::process::{Resource, Rlimit, prlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tokio::process::{Child, Command};

use super::{Rendering, process_group};

/// Helm keeps all that a looping template writes, and would fill the machine before it timed out.
const MAX_MEMORY_BYTES: u64 = 2 << 30;

pub fn spawn(command: &mut Command, rendering: Rendering) -> io::Result<Child> {
    let runtime = tokio::runtime::Handle::current();
    // A filter binds the thread that takes it, for good, and every process that it starts.
    let confined = || {
        let _entered = runtime.enter();
        if !rendering.allow_remote {
            deny_sockets().map_err(|error| {
                io::Error::other(format!("the kernel cannot keep it off the network: {error}"))
            })?;
        }
        command.spawn()
    };
    let child = thread::scope(|scope| scope.spawn(confined).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;

    // More than it can use in its time. This ends a loop even if this program is killed outright.
    let cores = thread::available_parallelism().map_or(1, NonZero::get) as u64;
    let seconds = rendering.timeout.as_secs().saturating_add(2).saturating_mul(cores + 1);
    if let Some(id) = process_group::id_of(&child) {
        for (resource, most) in [(Resource::Data, MAX_MEMORY_BYTES), (Resource::Cpu, seconds)] {
            // This fails where the child has ended, or has a lower limit already.
            let _ =
                prlimit(Some(id), resource, Rlimit { current: Some(most), maximum: Some(most) });
        }
    }
    Ok(child)
}

fn deny_sockets() -> Result<(), seccompiler::Error> {
    let filter = SeccompFilter::new(
        [(libc::SYS_socket, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EACCES.unsigned_abs()),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
