// Fails when the code stops compiling for macOS. It links nothing, and one processor stands for both.
import { crossCargo } from './toolchain.mjs'

crossCargo('check', ['--target', 'aarch64-apple-darwin'])
