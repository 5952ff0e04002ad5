// What `azd provision` deploys. `azd down` deletes every resource group that this template puts anything in,
// so it touches only groups that it creates. Access to existing groups is in roles.bicep and events.bicep.
targetScope = 'subscription'

@description('The azd environment. Names the resource group.')
@minLength(1)
@maxLength(48)
param environmentName string

@description('A region that offers the Flex Consumption plan.')
@minLength(1)
@maxLength(40)
param location string

@description('Object id of whoever deploys, who may then store secrets in the vault. Empty for nobody.')
@maxLength(36)
param principalId string = ''

@description('How often every pool is looked at, as NCRONTAB with seconds. At least every 5 minutes, or the stalled alert fires.')
@minLength(9)
@maxLength(100)
param schedule string = '*/30 * * * * *'

@description('Comma-separated names such as NOMAD_TOKEN. Each becomes the setting FLEETKEEPER_SECRET_NOMAD_TOKEN, read from the vault secret nomad-token.')
@maxLength(4000)
param vaultReferences string = ''

@description('Memory of each function instance, in MB.')
@allowed([512, 2048, 4096])
param instanceMemoryMB int = 2048

@description('The most instances that Azure may run, which bounds the bill.')
@minValue(40)
@maxValue(1000)
param maximumInstances int = 40

@description('Which functions keep one instance warm: none, the HTTP API, or the API and each queue trigger.')
@allowed(['none', 'http', 'all'])
param alwaysReady string = 'none'

@description('Put the app in a virtual network, and reach storage and the vault through private endpoints.')
param privateNetworking bool = false

@description('Address range of that network: a /24 or larger.')
@minLength(9)
@maxLength(18)
param networkRange string = '10.213.0.0/24'

@description('Comma-separated public CIDR ranges that may call the app and, with private networking, the vault. Empty lets any address call the app.')
@maxLength(4000)
param allowedRanges string = ''

@description('The client id of the app registration whose Entra ID tokens the API accepts. Empty accepts none.')
@maxLength(36)
param entraAudience string = ''

@description('Create an Event Grid topic to which the app publishes what a person should hear about.')
param publishEvents bool = false

@description('Export OpenTelemetry metrics to Application Insights, beside the logs.')
param metrics bool = false

@description('Comma-separated addresses that alerts are mailed to. With none, alerts show only in the portal.')
@maxLength(2000)
param alertEmails string = ''

@description('Alert when a scale set may have this many models in use. Azure refuses an eleventh.')
@minValue(2)
@maxValue(10)
param alertModels int = 8

@description('Alert when a pool has been short of its wanted size for this many minutes.')
@minValue(5)
@maxValue(1440)
param alertShortMinutes int = 20

@description('Set by a hook to how the VMs that Fleetkeeper creates reach the internet. With none, they get no group and no network.')
@allowed(['none', 'address', 'nat', 'default'])
param machinesOutbound string = 'none'

@description('Set by a hook to the existing storage account\'s SKU, which a deployment cannot convert. With auto, a new one is zone-redundant where the region allows.')
@minLength(4)
@maxLength(40)
param storageSku string = 'auto'

@description('Set by a hook when `azd down` left the vault soft-deleted, which keeps its name taken.')
param recoverVault bool = false

func entries(list string) array => filter(map(split(list, ','), entry => trim(entry)), entry => !empty(entry))

var token = uniqueString(subscription().id, environmentName, location)
var name = 'fk-${token}'
var tags = { 'azd-env-name': environmentName }
var hasMachines = machinesOutbound != 'none'

// The VMs have a group of their own, so that the right to create them reaches nothing of the app's.
resource machinesGroup 'Microsoft.Resources/resourceGroups@2024-03-01' = if (hasMachines) {
  name: 'rg-${environmentName}-${name}-machines'
  location: location
  tags: union(tags, { 'fleetkeeper-outbound': machinesOutbound })
}

// The token keeps this from being the name of an existing group, which `azd down` would then delete.
resource group 'Microsoft.Resources/resourceGroups@2024-03-01' = {
  name: 'rg-${environmentName}-${name}'
  location: location
  tags: tags
  // A hook takes this group without the other for a deployment that has no machines, so this one comes second.
  dependsOn: [machinesGroup]
}

module machinesNetwork 'modules/machines-network.bicep' = if (hasMachines) {
  scope: machinesGroup
  name: 'machines-network'
  params: {
    name: name
    location: location
    outbound: machinesOutbound
    appRestrictsCallers: !empty(entries(allowedRanges))
  }
}

var machinesGroupId = hasMachines ? '${subscription().id}/resourceGroups/${machinesGroup.name}' : ''

module identity 'modules/identity.bicep' = {
  scope: group
  name: 'identity'
  params: { name: name, location: location }
}

module storage 'modules/storage.bicep' = {
  scope: group
  name: 'storage'
  params: {
    name: 'fk${token}'
    location: location
    appPrincipalId: identity.outputs.principalId
    sku: storageSku
    firewall: privateNetworking
  }
}

module vault 'modules/vault.bicep' = {
  scope: group
  name: 'vault'
  params: {
    name: name
    location: location
    appPrincipalId: identity.outputs.principalId
    deployerPrincipalId: principalId
    recover: recoverVault
    firewall: privateNetworking
    allowedRanges: entries(allowedRanges)
  }
}

module monitoring 'modules/monitoring.bicep' = {
  scope: group
  name: 'monitoring'
  params: { name: name, location: location, appPrincipalId: identity.outputs.principalId }
}

module alerts 'modules/alerts.bicep' = {
  scope: group
  name: 'alerts'
  params: {
    name: name
    location: location
    insightsId: monitoring.outputs.insightsId
    emails: entries(alertEmails)
    models: alertModels
    shortMinutes: alertShortMinutes
  }
}

module network 'modules/network.bicep' = if (privateNetworking) {
  scope: group
  name: 'network'
  params: {
    name: name
    location: location
    range: networkRange
    storageId: storage.outputs.id
    vaultId: vault.outputs.id
  }
}

module published 'modules/published-events.bicep' = if (publishEvents) {
  scope: group
  name: 'published-events'
  params: { name: name, location: location, appPrincipalId: identity.outputs.principalId }
}

var vaultSettings = toObject(
  entries(vaultReferences),
  entry => 'FLEETKEEPER_SECRET_${toUpper(entry)}',
  entry => '@Microsoft.KeyVault(VaultName=${name};SecretName=${replace(toLower(entry), '_', '-')})'
)

var metricsSettings = {
  AzureFunctionsJobHost__telemetryMode: 'OpenTelemetry'
  PYTHON_APPLICATIONINSIGHTS_ENABLE_TELEMETRY: 'true'
  PYTHON_APPLICATIONINSIGHTS_LOGGER_NAME: 'fleetkeeper'
  OTEL_TRACES_EXPORTER: 'none' // Or every storage call is sent, and billed, as a span.
}

var entraSettings = {
  FLEETKEEPER_ENTRA_AUDIENCE: entraAudience
  FLEETKEEPER_ENTRA_TENANT: tenant().tenantId
  FLEETKEEPER_ENTRA_AUTHORITY: environment().authentication.loginEndpoint
}

module app 'modules/app.bicep' = {
  scope: group
  name: 'app'
  params: {
    name: name
    location: location
    identityId: identity.outputs.id
    packageUrl: storage.outputs.packageUrl
    instanceMemoryMB: instanceMemoryMB
    maximumInstances: maximumInstances
    alwaysReady: alwaysReady
    subnetId: privateNetworking ? network.outputs.appSubnetId : ''
    allowedRanges: entries(allowedRanges)
    allowedSubnetIds: hasMachines ? [machinesNetwork.outputs.subnetId] : []
    settings: union(
      {
        AzureWebJobsStorage__credential: 'managedidentity'
        AzureWebJobsStorage__clientId: identity.outputs.clientId
        AzureWebJobsStorage__blobServiceUri: storage.outputs.endpoints.blob
        AzureWebJobsStorage__queueServiceUri: storage.outputs.endpoints.queue
        AzureWebJobsStorage__tableServiceUri: storage.outputs.endpoints.table
        APPLICATIONINSIGHTS_CONNECTION_STRING: monitoring.outputs.connectionString
        APPLICATIONINSIGHTS_AUTHENTICATION_STRING: 'ClientId=${identity.outputs.clientId};Authorization=AAD'
        FLEETKEEPER_ARM_ENDPOINT: environment().resourceManager
        FLEETKEEPER_SCHEDULE: schedule
        FLEETKEEPER_VAULT_URL: vault.outputs.url
      },
      hasMachines
        ? { FLEETKEEPER_MACHINES_GROUP: machinesGroupId, FLEETKEEPER_MACHINES_SUBNET: machinesNetwork.outputs.subnetId }
        : {},
      publishEvents ? { FLEETKEEPER_EVENT_TOPIC: published.outputs.endpoint } : {},
      metrics ? metricsSettings : {},
      empty(entraAudience) ? {} : entraSettings,
      vaultSettings
    )
  }
}

output AZURE_RESOURCE_GROUP string = group.name
output FLEETKEEPER_APP_NAME string = name
output FLEETKEEPER_URL string = app.outputs.url
output FLEETKEEPER_VAULT_URL string = vault.outputs.url
output FLEETKEEPER_PRINCIPAL_ID string = identity.outputs.principalId
output FLEETKEEPER_STORAGE_ID string = storage.outputs.id
output FLEETKEEPER_ACTION_GROUP_ID string = alerts.outputs.actionGroupId
output FLEETKEEPER_MACHINES_GROUP string = machinesGroupId
output FLEETKEEPER_MACHINES_SUBNET string = hasMachines ? machinesNetwork.outputs.subnetId : ''
output FLEETKEEPER_MACHINES_OUTBOUND_RANGE string = hasMachines ? machinesNetwork.outputs.outboundRange : ''
