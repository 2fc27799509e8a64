//! Assembles the eBPF program with which a v2 cgroup is denied some devices.

use crate::supervisor::container::cgroup::Device;

// The opcodes.
const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const SET: u8 = 0xb7;
const EXIT: u8 = 0x95;

// The registers. The kernel points `CONTEXT` at three words: the device's type in the low half of
// the first word, then its major number, then its minor number.
const RESULT: u8 = 0;
const CONTEXT: u8 = 1;
const TYPE: u8 = 2;
const MAJOR: u8 = 3;
const MINOR: u8 = 4;

// The values of `TYPE`.
const BLOCK_DEVICE: u32 = 1;
const CHAR_DEVICE: u32 = 2;

// The values of `RESULT`.
const DENY: u32 = 0;
const ALLOW: u32 = 1;

/// Returns a program that denies these devices and allows all others.
pub(super) fn program(devices: &[Device]) -> Vec<[u8; 8]> {
    let mut program = vec![
        instruction(LOAD_WORD, TYPE, CONTEXT, 0, 0),
        instruction(LOAD_WORD, MAJOR, CONTEXT, 4, 0),
        instruction(LOAD_WORD, MINOR, CONTEXT, 8, 0),
        instruction(AND, TYPE, 0, 0, 0xffff),
    ];
    for device in devices {
        let kind = if device.is_block { BLOCK_DEVICE } else { CHAR_DEVICE };
        // A comparison that fails skips the rest of this device's five instructions.
        program.push(instruction(SKIP_UNLESS_EQUAL, TYPE, 0, 4, kind));
        program.push(instruction(SKIP_UNLESS_EQUAL, MAJOR, 0, 3, device.major));
        program.push(instruction(SKIP_UNLESS_EQUAL, MINOR, 0, 2, device.minor));
        program.extend(exit_with(DENY));
    }
    program.extend(exit_with(ALLOW));
    program
}

fn exit_with(verdict: u32) -> [[u8; 8]; 2] {
    [instruction(SET, RESULT, 0, 0, verdict), instruction(EXIT, 0, 0, 0, 0)]
}

/// Encodes a `struct bpf_insn`.
fn instruction(opcode: u8, destination: u8, source: u8, offset: i16, value: u32) -> [u8; 8] {
    let registers = if cfg!(target_endian = "little") {
        source << 4 | destination
    } else {
        destination << 4 | source
    };
    let mut bytes = [opcode, registers, 0, 0, 0, 0, 0, 0];
    bytes[2..4].copy_from_slice(&offset.to_ne_bytes());
    bytes[4..].copy_from_slice(&value.to_ne_bytes());
    bytes
}
