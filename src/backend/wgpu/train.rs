use super::{
    commands::{Command, Commands},
    kernel::Kernel,
};
use crate::{
    Result,
    backend::device::{Worker, train::Launch},
};

pub(super) fn launch(commands: &mut Commands<'_>, launches: Vec<Launch>) -> Result<()> {
    for launch in launches {
        match launch {
            Launch::Clear(view) => commands.push(Command::Clear(view)),
            Launch::Flush => commands.push(Command::Flush),
            Launch::Run { stage, mut args, mut arrays, items } => {
                (arrays[0], args.at) = commands.window(&arrays[0]);
                let kernel = Kernel::Train(stage);
                match stage.worker() {
                    Worker::Thread => commands.launch_threads(kernel, args, arrays, items)?,
                    Worker::Team | Worker::Workgroup => {
                        commands.launch(kernel, args, arrays, items)?
                    }
                }
            }
        }
    }
    Ok(())
}
