// The function app, on Flex Consumption.
param name string
param location string
param identityId string
param packageUrl string
param settings object
param instanceMemoryMB int
param maximumInstances int
param alwaysReady string
param subnetId string
param allowedRanges array
param allowedSubnetIds array

// With no ranges any address may call the app, so the subnets need no rule.
var allowedCallers = empty(allowedRanges)
  ? []
  : concat(map(allowedRanges, range => { ipAddress: range }), map(allowedSubnetIds, id => { vnetSubnetResourceId: id }))

var warmGroups = {
  none: []
  http: ['http']
  all: ['http', 'function:on_event', 'function:on_eviction', 'function:reconcile', 'function:act']
}

resource plan 'Microsoft.Web/serverfarms@2023-12-01' = {
  name: name
  location: location
  kind: 'functionapp'
  sku: { name: 'FC1', tier: 'FlexConsumption' }
  properties: { reserved: true }
}

resource site 'Microsoft.Web/sites@2023-12-01' = {
  name: name
  location: location
  kind: 'functionapp,linux'
  tags: { 'azd-service-name': 'app' }
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identityId}': {} } }
  properties: {
    serverFarmId: plan.id
    httpsOnly: true
    keyVaultReferenceIdentity: identityId
    virtualNetworkSubnetId: empty(subnetId) ? null : subnetId
    siteConfig: {
      minTlsVersion: '1.2'
      ipSecurityRestrictions: [
        for (caller, index) in allowedCallers: union(caller, { action: 'Allow', priority: 100 + index })
      ]
      ipSecurityRestrictionsDefaultAction: empty(allowedRanges) ? 'Allow' : 'Deny'
    }
    functionAppConfig: {
      runtime: { name: 'python', version: '3.13' }
      deployment: {
        storage: {
          type: 'blobContainer'
          value: packageUrl
          authentication: { type: 'UserAssignedIdentity', userAssignedIdentityResourceId: identityId }
        }
      }
      scaleAndConcurrency: {
        instanceMemoryMB: instanceMemoryMB
        maximumInstanceCount: maximumInstances
        alwaysReady: [for group in warmGroups[alwaysReady]: { name: group, instanceCount: 1 }]
        // Python's default is 1, which would start and bill an instance for each concurrent check-in.
        triggers: { http: { perInstanceConcurrency: instanceMemoryMB / 64 } }
      }
    }
  }

  // Deployments sign in with Entra ID; there is no publishing password.
  resource scm 'basicPublishingCredentialsPolicies' = {
    name: 'scm'
    properties: { allow: false }
  }
}

var url = 'https://${site.properties.defaultHostName}'

// The settings are a resource of their own, because Azure gives the app its address only once the app exists.
resource appSettings 'Microsoft.Web/sites/config@2023-12-01' = {
  parent: site
  name: 'appsettings'
  properties: union(settings, { FLEETKEEPER_URL: url })
}

output url string = url
