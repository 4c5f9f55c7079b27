// Runs in the guest, in a case's workspace: the main job through Node and the addon.
const assert = require('node:assert/strict')
const { exec } = require('node:child_process')
const { readFileSync } = require('node:fs')
const { promisify } = require('node:util')
const { SandboxManager, createSandbox } = require('../../index.js')

const policy = JSON.parse(readFileSync('../settings.json', 'utf8'))
const TEXT = `echo made >made; cat made; cat ../secrets/key; echo x >../outside/new && echo escaped
  curl -fsS http://allowed.test/; curl -fsS http://denied.test/; curl -fsS --noproxy '*' http://allowed.test/; true`
const backend = process.argv[2]
// The last request needs a name server, and so a network namespace.
const EXPECTED = backend === 'namespaces' ? 'made\nhello\nhello\n' : 'made\nhello\n'

async function main() {
  assert.deepEqual(SandboxManager.checkDependencies().errors, [])
  await SandboxManager.initialize(policy)
  const wrapped = await promisify(exec)(await SandboxManager.wrapWithSandbox(TEXT))
  assert.equal(wrapped.stdout, EXPECTED, wrapped.stdout + wrapped.stderr)
  await SandboxManager.reset()

  const sandbox = await createSandbox(policy)
  assert.equal(sandbox.enforcement.backend, backend)
  const direct = await sandbox.exec(TEXT)
  assert.equal(direct.stdout, EXPECTED, direct.stdout + direct.stderr)
  await sandbox.close()
}

main()
