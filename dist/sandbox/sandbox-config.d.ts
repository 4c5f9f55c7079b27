export * from '../../types/policy.js'
export * from '../../types/schemas.js'
