// The network of the VMs that Fleetkeeper creates. Nothing may connect to a VM, not even another VM.
// The network is in the VMs' own group, because azd deletes groups in no fixed order and Azure refuses to
// delete a subnet that is in use.
param name string
param location string
param outbound string
param appRestrictsCallers bool

var range = '10.214.0.0/18' // 16,379 VMs.
var hasGateway = outbound == 'nat'

// The app may change any public address in this group, but has no right on a prefix. The smallest holds two.
resource prefix 'Microsoft.Network/publicIPPrefixes@2024-01-01' = if (hasGateway) {
  name: name
  location: location
  sku: { name: 'Standard' }
  properties: { prefixLength: 31, publicIPAddressVersion: 'IPv4' }
}

resource gateway 'Microsoft.Network/natGateways@2024-01-01' = if (hasGateway) {
  name: name
  location: location
  sku: { name: 'Standard' }
  properties: { publicIpPrefixes: [{ id: prefix.id }] }
}

resource rules 'Microsoft.Network/networkSecurityGroups@2024-01-01' = {
  name: name
  location: location
  properties: {
    securityRules: [
      {
        name: 'deny-all-inbound'
        properties: {
          priority: 100
          direction: 'Inbound'
          access: 'Deny'
          protocol: '*'
          sourceAddressPrefix: '*'
          sourcePortRange: '*'
          destinationAddressPrefix: '*'
          destinationPortRange: '*'
        }
      }
    ]
  }
}

// The app reads this subnet, and gives each VM a public address unless the subnet has another way out.
resource network 'Microsoft.Network/virtualNetworks@2024-01-01' = {
  name: name
  location: location
  properties: {
    addressSpace: { addressPrefixes: [range] }
    subnets: [
      {
        name: 'machines'
        properties: {
          addressPrefix: range
          networkSecurityGroup: { id: rules.id }
          natGateway: hasGateway ? { id: gateway.id } : null
          defaultOutboundAccess: outbound == 'default'
          // A service endpoint lets the app admit these VMs by their subnet, whatever their addresses are.
          serviceEndpoints: appRestrictsCallers ? [{ service: 'Microsoft.Web' }] : []
        }
      }
    ]
  }
}

output subnetId string = resourceId('Microsoft.Network/virtualNetworks/subnets', network.name, 'machines')
output outboundRange string = hasGateway ? prefix.properties.ipPrefix : ''
