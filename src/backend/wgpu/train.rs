use super::{
    commands::{Command, Commands},
    kernel::Kernel,
};
use crate::{Result, backend::device::train::Launch};

pub(super) fn launch(commands: &mut Commands<'_>, launches: Vec<Launch>) -> Result<()> {
    for launch in launches {
        match launch {
            Launch::Clear(view) => commands.push(Command::Clear(view)),
            Launch::Flush => commands.push(Command::Flush),
            Launch::Run { stage, mut args, mut arrays, items } => {
                (arrays[0], args.at) = commands.window(&arrays[0]);
                match stage.works_in_teams() {
                    true => commands.launch(Kernel::Train(stage), args, arrays, items)?,
                    false => commands.launch_threads(Kernel::Train(stage), args, arrays, items)?,
                }
            }
        }
    }
    Ok(())
}
