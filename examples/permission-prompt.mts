// Runs a command that may at first do nothing, and asks before each thing more. A connection waits for its answer.
// A write cannot wait, so the command runs again with the `grant` that its violation names.
// Usage: permission-prompt.mts COMMAND
import { createInterface } from 'node:readline'
import { createSandbox } from 'cordon-sandbox'

const [command] = process.argv.slice(2)
const terminal = createInterface({ input: process.stdin })
const answers = terminal[Symbol.asyncIterator]()

async function confirm(action: string) {
  // The command chose this text, so it must not be able to steer the terminal.
  console.log(`Allow ${JSON.stringify(action)}? [y/N]`)
  return (await answers.next()).value === 'y'
}

await using sandbox = await createSandbox(
  {},
  {
    async ask({ host, port }) {
      if (!(await confirm(`connect ${host}:${port}`))) return { allow: false, reason: 'the user said no' }
      sandbox.update({ network: { allowedDomains: [`${host}:${port}`] } })
      return true
    },
  },
)

let result = await sandbox.exec(command)
while (result.exitCode !== 0) {
  // What a deny or a protected name refused has no grant, so nobody is asked about it.
  const grant = result.violations.find(({ kind, grant }) => kind === 'write' && grant)?.grant
  // Not the violation's target: to remove a file, the grant opens its folder.
  const [entry] = grant?.filesystem?.allowWrite ?? []
  if (!grant || !(await confirm(`write ${typeof entry === 'string' ? entry : entry.path}`))) break
  sandbox.update(grant)
  result = await sandbox.exec(command)
}
terminal.close()
process.stdout.write(result.stdout)
process.stderr.write(result.stderr)
process.exitCode = result.exitCode ?? 1
