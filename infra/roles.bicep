// The app's roles in the resource groups of one subscription.
// A hook applies this as a deployment stack, which removes exactly what it made and never a group.
// It must stay out of main.bicep: `azd down` would delete the watched groups, scale sets and all.
targetScope = 'subscription'

@description('The function app. Names everything made here.')
@minLength(3)
@maxLength(20)
param appName string

@description('Object id of the app\'s identity.')
@minLength(36)
@maxLength(36)
param principalId string

@description('Each is {name, access}. Access is observe, manage, flexible or machines.')
@minLength(1)
@maxLength(102)
param groups array

@description('Each is {group, name, role}: one of the roles for AKS below, on one cluster.')
@maxLength(400)
param clusters array = []

@description('Resource ids of the subnets that managed node pools use.')
@maxLength(400)
param subnets array = []

@description('Let the app read the subscription\'s quotas and VM sizes.')
param readQuotas bool = true

var observe = [
  'Microsoft.Compute/virtualMachineScaleSets/read'
  'Microsoft.Compute/virtualMachineScaleSets/virtualMachines/read'
  'Microsoft.Compute/virtualMachineScaleSets/virtualMachines/instanceView/read'
  'Microsoft.Compute/virtualMachines/read'
  'Microsoft.Compute/virtualMachines/instanceView/read'
]
var manage = concat(observe, [
  'Microsoft.Compute/virtualMachineScaleSets/write'
  'Microsoft.Compute/virtualMachineScaleSets/manualUpgrade/action'
  'Microsoft.Compute/virtualMachineScaleSets/reimage/action'
  'Microsoft.Compute/virtualMachineScaleSets/deallocate/action'
  'Microsoft.Compute/virtualMachineScaleSets/start/action'
  'Microsoft.Compute/virtualMachineScaleSets/delete/action' // Deletes instances. Deleting a set is `/delete`.
  'Microsoft.Compute/locations/operations/read'
])
// The app calls only the first three, where a set refuses a batch. Azure asks the next four of whoever
// grows a Flexible set, and may ask the rest when the set's profile refers to such a resource.
var flexible = concat(manage, [
  'Microsoft.Compute/virtualMachines/reimage/action'
  'Microsoft.Compute/virtualMachines/deallocate/action'
  'Microsoft.Compute/virtualMachines/start/action'
  'Microsoft.Compute/virtualMachines/write'
  'Microsoft.Network/networkInterfaces/write'
  'Microsoft.Network/networkInterfaces/join/action'
  'Microsoft.Network/virtualNetworks/subnets/join/action'
  'Microsoft.Network/networkSecurityGroups/join/action'
  'Microsoft.Network/applicationSecurityGroups/joinIpConfiguration/action'
  'Microsoft.Network/loadBalancers/backendAddressPools/join/action'
  'Microsoft.Network/applicationGateways/backendAddressPools/join/action'
  'Microsoft.ManagedIdentity/userAssignedIdentities/assign/action'
  'Microsoft.Compute/galleries/images/read'
  'Microsoft.Compute/galleries/images/versions/read'
  'Microsoft.Compute/images/read'
])
var quotas = ['Microsoft.Compute/locations/usages/read', 'Microsoft.Compute/skus/read']
// The app creates each VM with its card, address and disk, and may read and join the network but not change it.
var machines = [
  'Microsoft.Compute/virtualMachines/read'
  'Microsoft.Compute/virtualMachines/instanceView/read'
  'Microsoft.Compute/virtualMachines/write'
  'Microsoft.Compute/virtualMachines/delete'
  'Microsoft.Compute/disks/read'
  'Microsoft.Compute/disks/write'
  'Microsoft.Compute/disks/delete'
  'Microsoft.Compute/locations/operations/read'
  'Microsoft.Network/networkInterfaces/read'
  'Microsoft.Network/networkInterfaces/write'
  'Microsoft.Network/networkInterfaces/delete'
  'Microsoft.Network/networkInterfaces/join/action'
  'Microsoft.Network/publicIPAddresses/read'
  'Microsoft.Network/publicIPAddresses/write'
  'Microsoft.Network/publicIPAddresses/delete'
  'Microsoft.Network/publicIPAddresses/join/action'
  'Microsoft.Network/virtualNetworks/read'
  'Microsoft.Network/virtualNetworks/subnets/join/action'
]
var hasMachines = !empty(filter(groups, group => group.access == 'machines'))
var aks = 'Microsoft.ContainerService/managedClusters'
// Data actions count only in a cluster that uses Azure RBAC. Others need examples/aks/rbac.yaml.
var forClusters = {
  'aks-read': { actions: ['${aks}/read'] }
  'aks-read-pods': {
    actions: ['${aks}/listClusterUserCredential/action']
    dataActions: ['${aks}/nodes/read', '${aks}/pods/read', '${aks}/apps/daemonsets/read']
  }
  'aks-scale': {
    actions: [
      '${aks}/agentPools/read'
      '${aks}/agentPools/write'
      '${aks}/agentPools/deleteMachines/action'
      'Microsoft.ContainerService/locations/operations/read'
    ]
  }
  'aks-cordon': { actions: [], dataActions: ['${aks}/nodes/write'] }
  'aks-subnet': { actions: ['Microsoft.Network/virtualNetworks/subnets/join/action'] }
}
var forGroups = {
  observe: { actions: observe }
  manage: { actions: manage }
  flexible: { actions: flexible }
  quotas: { actions: concat(quotas, hasMachines ? ['Microsoft.Network/locations/usages/read'] : []) }
}
var forMachines = { machines: { actions: machines } }
var roles = items(union(forGroups, hasMachines ? forMachines : {}, empty(clusters) ? {} : forClusters))

func roleName(subscriptionId string, app string, access string) string => guid(subscriptionId, app, access)

resource role 'Microsoft.Authorization/roleDefinitions@2022-04-01' = [
  for entry in roles: {
    name: roleName(subscription().id, appName, entry.key)
    properties: {
      // Unique in the tenant, as Azure demands.
      roleName: 'Fleetkeeper ${entry.key} (${appName}, ${subscription().subscriptionId})'
      type: 'CustomRole'
      assignableScopes: [subscription().id]
      permissions: [entry.value]
    }
  }
]

module access 'modules/group-access.bicep' = [
  for group in groups: {
    scope: resourceGroup(group.name)
    name: '${appName}-access'
    params: {
      principalId: principalId
      roleId: subscriptionResourceId(
        'Microsoft.Authorization/roleDefinitions',
        roleName(subscription().id, appName, group.access)
      )
    }
    dependsOn: [role]
  }
]

module clusterAccess 'modules/cluster-access.bicep' = [
  for cluster in clusters: {
    scope: resourceGroup(cluster.group)
    name: '${appName}-${uniqueString(cluster.name, cluster.role)}'
    params: {
      clusterName: cluster.name
      principalId: principalId
      roleId: subscriptionResourceId(
        'Microsoft.Authorization/roleDefinitions',
        roleName(subscription().id, appName, cluster.role)
      )
    }
    dependsOn: [role]
  }
]

module subnetAccess 'modules/subnet-access.bicep' = [
  for subnet in subnets: {
    scope: resourceGroup(split(subnet, '/')[4])
    name: '${appName}-${uniqueString(subnet)}'
    params: {
      networkName: split(subnet, '/')[8]
      subnetName: split(subnet, '/')[10]
      principalId: principalId
      roleId: subscriptionResourceId(
        'Microsoft.Authorization/roleDefinitions',
        roleName(subscription().id, appName, 'aks-subnet')
      )
    }
    dependsOn: [role]
  }
]

resource quotaAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = if (readQuotas) {
  name: guid(subscription().id, principalId, 'quotas')
  properties: {
    roleDefinitionId: subscriptionResourceId(
      'Microsoft.Authorization/roleDefinitions',
      roleName(subscription().id, appName, 'quotas')
    )
    principalId: principalId
    principalType: 'ServicePrincipal'
  }
  dependsOn: [role]
}
