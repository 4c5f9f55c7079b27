// Ten agents work on one repository at once. Each has its own worktree, branch, home, key and host, and no other's.
// Usage: orchestrator.mts REPOSITORY EMPTY_FOLDER API_DOMAIN
import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { join, resolve } from 'node:path'
import { createSandbox, type Policy, presets } from 'cordon-sandbox'

const [repository, folder, domain] = process.argv.slice(2)
const agents = Array.from({ length: 10 }, (_, index) => `agent-${index}`)

// In place of a model's commands: call the agent's API, keep a note at home, and commit the answer.
const task = `set -e
  curl -fsS -H "Authorization: Bearer $API_KEY" "$API_URL" > answer.txt
  git config --global user.name "$AGENT"
  git config --global user.email "$AGENT@example.com"
  git add answer.txt
  git commit -qm "Add the answer of $AGENT"`

const everyone: Policy = {
  filesystem: { denyRead: [resolve(folder)] },
  git: { worktree: true },
  auditLog: resolve(folder, 'audit.jsonl'),
}

async function work(name: string) {
  const host = `${name}.${domain}`
  await using sandbox = await createSandbox([
    presets.default,
    everyone,
    {
      name,
      // The preset makes `cwd` writable, which also reopens it inside the hidden folder.
      cwd: join(folder, name),
      network: { allowedDomains: [host] },
      env: { set: { AGENT: name, API_KEY: randomUUID(), API_URL: `http://${host}/echo` } },
    },
  ])
  const { exitCode, stderr } = await sandbox.exec(task)
  const peek = await sandbox.exec(['ls', '..'])
  console.log(`${name}: ${exitCode === 0 ? 'committed' : stderr}, and sees ${peek.stdout.trim() || 'nothing'}`)
}

for (const name of agents) {
  execFileSync('git', ['-C', repository, 'worktree', 'add', '-q', '-b', name, resolve(folder, name)])
}
await Promise.all(agents.map(work))
