<View style="display: flex; gap: 24px; align-items: flex-start">
  <View style="flex: 3; min-width: 0">
    <!-- To offer another type, add a Label. -->
    <Labels name="label" toName="text">
{% for label, shown in labels.items() %}
      <Label value="{{ shown }}"{% if shown != label %} alias="{{ label }}"{% endif %}/>
{% endfor %}
    </Labels>
    <Text name="text" value="$text"/>
  </View>
  <View style="flex: 2; min-width: 0; position: sticky; top: 0">
    <View visibleWhen="no-region-selected">
      <Header size="5" value="Click a mention to check its link. To add one, click a type and select its words."/>
    </View>
    <!-- List 0 is for a mention that you add. Every other mention has the number of its list. -->
{# Submit does nothing while any Choices is empty, so the Header is inside each. #}
    <Choices name="{{ LINK }}" toName="text" value="${{ CHOICES }}[0]" perRegion="true" choice="single-radio" visibleWhen="choice-unselected" whenTagName="{{ LIST }}">
      <Header size="5" value="Which entity is it?"/>
    </Choices>
{% for number in numbers %}
    <Choices name="{{ LINK }}_{{ number }}" toName="text" value="${{ CHOICES }}[{{ number }}]" perRegion="true" choice="single-radio" visibleWhen="choice-selected" whenTagName="{{ LIST }}" whenChoiceValue="{{ number }}">
      <Header size="5" value="Which entity is it?"/>
    </Choices>
{% endfor %}
    <TextArea name="{{ TYPED }}" toName="text" perRegion="true" maxSubmissions="1" editable="true" rows="1" placeholder="Or type another id, and press Enter"/>
    <View style="display: none">
      <Choices name="{{ LIST }}" toName="text" value="${{ NUMBERS }}" perRegion="true">
        <Header value="List"/>
      </Choices>
    </View>
  </View>
</View>
