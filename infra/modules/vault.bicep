// Secrets of demand sources. The app reads them through references in its settings, or from the vault itself.
// No template names a secret, so a deployment never changes what `fleetkeeper github connect` stored here.
param name string
param location string
param appPrincipalId string
param deployerPrincipalId string
param recover bool
param firewall bool
param allowedRanges array

var reader = '4633458b-17de-408a-b874-0445c86b69e6' // Key Vault Secrets User
var writer = 'b86a8fe4-44ce-4948-aee5-eccb2c155cd7' // Key Vault Secrets Officer

// Azure retires every earlier API version on 27 February 2027. Older Bicep releases have no types for this one.
#disable-next-line BCP081
resource vault 'Microsoft.KeyVault/vaults@2026-02-01' = {
  name: name
  location: location
  properties: {
    createMode: recover ? 'recover' : 'default'
    tenantId: tenant().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    networkAcls: {
      defaultAction: firewall ? 'Deny' : 'Allow'
      bypass: 'AzureServices'
      ipRules: [for range in allowedRanges: { value: range }]
    }
  }
}

resource appAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: vault
  name: guid(vault.id, appPrincipalId, reader)
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', reader)
    principalId: appPrincipalId
    principalType: 'ServicePrincipal'
  }
}

resource deployerAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = if (!empty(deployerPrincipalId)) {
  scope: vault
  name: guid(vault.id, deployerPrincipalId, writer)
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', writer)
    principalId: deployerPrincipalId
  }
}

output id string = vault.id
output url string = vault.properties.vaultUri
