// An image that holds only BusyBox, in a store of its own. Nothing is fetched.
import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import { join } from 'node:path'

export const IMAGE = 'localhost/tiny:1'

/**
 * Imports the image, and returns the variables with which podman finds it.
 * @param {string} folder
 */
export function importImage(folder) {
  const at = (/** @type {string} */ name) => join(folder, name)
  const variables = { CONTAINERS_CONF: at('containers.conf'), CONTAINERS_STORAGE_CONF: at('storage.conf') }
  fs.mkdirSync(at('image/bin'), { recursive: true })
  // podman would raise some limits, use systemd and choose crun, which not every machine allows.
  const engine = '[engine]\nevents_logger="none"\ncgroup_manager="cgroupfs"\nruntime="runc"\n'
  fs.writeFileSync(variables.CONTAINERS_CONF, `[containers]\ndefault_ulimits=[]\n${engine}tmp_dir="${at('tmp')}"\n`)
  const storage = `[storage]\ndriver="vfs"\ngraphroot="${at('store')}"\nrunroot="${at('run')}"\n`
  fs.writeFileSync(variables.CONTAINERS_STORAGE_CONF, storage)
  // With the links, a policy that lets /usr be read gives the image the host's programs.
  const script = `cp /bin/busybox image/bin && ln -s usr/lib usr/lib64 image && echo in-image > image/marker
    for name in $(busybox --list | grep -vx busybox); do ln -s busybox image/bin/$name; done
    tar -C image -c . | podman import -q --change 'ENV FROM_IMAGE=yes' - ${IMAGE}`
  execFileSync('sh', ['-ec', script], { cwd: folder, env: { ...process.env, ...variables }, stdio: 'pipe' })
  return variables
}
