<?xml version="1.0" encoding="UTF-8"?>
<Capabilities version="1.0.0" xmlns="http://www.opengis.net/wmts/1.0"
    xmlns:ows="http://www.opengis.net/ows/1.1" xmlns:xlink="http://www.w3.org/1999/xlink">
  <ows:ServiceIdentification>
    <ows:Title>Swath</ows:Title>
    <ows:ServiceType>OGC WMTS</ows:ServiceType>
    <ows:ServiceTypeVersion>1.0.0</ows:ServiceTypeVersion>
  </ows:ServiceIdentification>
  <Contents>
    {%- for layer in layers %}
    <Layer>
      <ows:Title>{{ layer.title }}</ows:Title>
      <ows:WGS84BoundingBox>
        <ows:LowerCorner>{{ layer.box[0] }} {{ layer.box[1] }}</ows:LowerCorner>
        <ows:UpperCorner>{{ layer.box[2] }} {{ layer.box[3] }}</ows:UpperCorner>
      </ows:WGS84BoundingBox>
      <ows:Identifier>{{ layer.id }}</ows:Identifier>
      <Style isDefault="true"><ows:Identifier>default</ows:Identifier></Style>
      <Format>image/png</Format>
      <TileMatrixSetLink><TileMatrixSet>WebMercatorQuad</TileMatrixSet></TileMatrixSetLink>
      <ResourceURL format="image/png" resourceType="tile" template="{{ layer.template }}"/>
    </Layer>
    {%- endfor %}
    <TileMatrixSet>
      <ows:Identifier>WebMercatorQuad</ows:Identifier>
      <ows:SupportedCRS>urn:ogc:def:crs:EPSG::3857</ows:SupportedCRS>
      {%- for level in levels %}
      <TileMatrix>
        <ows:Identifier>{{ level }}</ows:Identifier>
        {#- The standard takes a pixel to be 0.28 mm. #}
        <ScaleDenominator>{{ half / 128 / 2 ** level / 0.00028 }}</ScaleDenominator>
        <TopLeftCorner>{{ -half }} {{ half }}</TopLeftCorner>
        <TileWidth>256</TileWidth>
        <TileHeight>256</TileHeight>
        <MatrixWidth>{{ 2 ** level }}</MatrixWidth>
        <MatrixHeight>{{ 2 ** level }}</MatrixHeight>
      </TileMatrix>
      {%- endfor %}
    </TileMatrixSet>
  </Contents>
  <ServiceMetadataURL xlink:href="{{ own }}"/>
</Capabilities>
