export * from '../../index.js'
